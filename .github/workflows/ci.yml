# Untested on GitHub. Everything that it checks is in .ci/run, which runs anywhere.
name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  test-and-lint:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - name: Make room for the environments, on a disk that promises only 14 GB
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet /usr/local/.ghcup
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: .ci/run
