name: Test

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "0 4 * * 1"

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        include:
          - os: ubuntu-latest
          - os: macos-latest
          - os: ubuntu-latest
            pre-releases: true
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    env:
      # On Linux, PyPI's torch comes with gigabytes of CUDA.
      PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: make .venv/dev
      - if: matrix.pre-releases
        run: |
          .venv/bin/pip install --upgrade --pre torch --index-url https://download.pytorch.org/whl/nightly/cpu
          .venv/bin/pip install --upgrade --pre numba llvmlite
          .venv/bin/pip uninstall --yes torch-geometric
          .venv/bin/pip install pyg-nightly
      - run: make test
