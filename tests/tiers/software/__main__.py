"""Run a module on the software driver: ``python -m tests.tiers.software MODULE [ARGUMENT ...]``."""

import runpy
import sys

from tests.tiers import software

software.install()
del sys.argv[0]
runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
