name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 20
    strategy:
      matrix:
        python: ["3.11", "3.13"]
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: ${{ matrix.python }}
          cache: pip
          cache-dependency-path: locks/dev.txt
      - uses: actions/cache@v6
        with:
          path: ~/.cache/attnsweep
          key: llamacpp-${{ hashFiles('src/attnsweep/engines/llamacpp/*.py') }}
      - run: .ci/run
