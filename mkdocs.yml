# zensical build --strict
site_name: cobra_gpu
use_directory_urls: false
theme:
  font: false
  features: [content.code.copy, navigation.sections]

nav:
  - index.md
  - tutorial.md
  - How to:
      - counts.md
      - differential-expression.md
      - atlases.md
      - evaluation.md
      - large-data.md
      - rapids-singlecell.md
      - containers.md
      - migrating.md
  - Methods:
      - cobra.md
      - pseudo-cell-types.md
      - scpls.md
  - validation.md
  - benchmarks.md
  - Reference:
      - api.md
      - command-line.md
      - backends.md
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
