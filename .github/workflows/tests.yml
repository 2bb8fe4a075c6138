name: Tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: tests-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        target: [test, test-install]
    runs-on: ubuntu-latest
    # Debian has Chromium, Caddy and Redis as plain packages.
    container:
      image: rust:1.95-bookworm
      options: --init --shm-size=1g
    timeout-minutes: 40
    steps:
      - run: apt-get update -qq && apt-get install -y -qq python3-dev python3-venv
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - run: git config --global --add safe.directory '*'
      - run: make ${{ matrix.target }}
