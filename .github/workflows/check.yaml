# On a pull request and on main: everything that a change must pass.
name: check

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

concurrency:
  group: check-${{ github.ref }}
  cancel-in-progress: true

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - name: Run the tests that need no installed program
        run: hack/test --fast --locked
      - name: Run every check
        run: PATH=$PATH:$CONDA/bin .ci/run
