# zensical build --strict
site_name: cobra_gpu
use_directory_urls: false
theme:
  font: false
  features: [content.code.copy, navigation.sections]

nav:
  - index.md
  - Start:
      - laptop.md
      - rapids-singlecell.md
      - containers.md
      - tutorial.md
      - migrating.md
  - Methods:
      - cobra.md
      - pseudo-cell-types.md
      - scpls.md
      - evaluation.md
      - differential-expression.md
      - counts.md
      - claims.md
  - Reference:
      - api.md
      - command-line.md
      - large-data.md
      - backends.md
      - benchmarks.md
      - model-format.md
      - architecture.md

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: null
            extensions: [docs/tools/docstrings.py]
            heading_level: 3
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_toc_entry: false
            show_source: false
