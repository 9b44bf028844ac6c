from cobra_gpu.cli import main

raise SystemExit(main())
