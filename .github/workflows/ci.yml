name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
      - run: make demo
      - run: .ci/run

  # The two ends of what pyproject.toml allows.
  versions:
    name: ${{ matrix.name }} torch and Lightning
    runs-on: ubuntu-latest
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        include:
          - name: oldest
            python: "3.10"
            packages: torch==2.6.0 lightning==2.6.0 pytorch-lightning==2.6.0
          - name: newest
            python: "3.11"
            packages: torch lightning pytorch-lightning
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: .ci/browsers
      - run: make test TORCH="${{ matrix.packages }}"

  # An install as a user makes it, and the tests that need no browser, fork or gudhi.
  systems:
    name: ${{ matrix.system }}
    runs-on: ${{ matrix.system }}
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        system: [ubuntu-24.04-arm, macos-latest, windows-latest]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: python -m pip install . pytest
      - run: symnoise demo --out demo
      - run: >-
          python -m pytest tests/capture/test_losses.py tests/devices/test_default_dtype.py
          tests/report/test_report.py tests/review/test_fixes.py tests/tables/test_reading_tables.py
