# Started by hand, on a runner with an NVIDIA card. compute-sanitizer is used if it is on the runner's PATH.
name: GPU

on:
  workflow_dispatch:
    inputs:
      extra:
        description: The extra to install
        type: choice
        options: [cu13, cu12, cuml-cu13, cuml-cu12]

permissions:
  contents: read

jobs:
  card:
    runs-on: [self-hosted, linux, gpu]
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version-file: .python-version
      # Not the test extra: its CUDA 13 compiler conflicts with CUDA 12, and the gpu tier does not need it.
      - env:
          EXTRA: ${{ inputs.extra }}
        run: |
          python -m venv .venv
          .venv/bin/pip install ".[$EXTRA,dask]" array-api-strict hypothesis pyarrow pytest-xdist
      - run: .venv/bin/python -m bench.card --out card.json
      - if: always()
        uses: actions/upload-artifact@v4
        with:
          name: card
          path: card.json
