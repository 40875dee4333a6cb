name: review

on: pull_request

permissions:
  contents: read
  pull-requests: write

jobs:
  values:
    runs-on: ubuntu-24.04
    steps:
      # This is the pull request merged into its base, so HEAD^1 is that base.
      - uses: actions/checkout@v4
        with:
          fetch-depth: 2
          persist-credentials: false
      # Name the repository that you take valfold from, and one of its releases.
      - uses: OWNER/valfold@VERSION
