# A tag such as v1.2.3 publishes everything. A manual run builds and tries it, and publishes nothing.
# CONTRIBUTING.md says what to set up first. The registries trust this file by its name.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: release-${{ github.ref }}

env:
  RUST: "1.95"

defaults:
  run:
    shell: bash

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: rustup toolchain install "$RUST" --profile minimal && rustup default "$RUST"
      - name: Check that the tag is the version, and that the image has a registry
        if: github.event_name == 'push'
        env:
          REGISTRY: ${{ vars.IMAGE_REGISTRY }}
        run: |
          version=$(cargo metadata --no-deps --format-version 1 |
            jq -r '.packages[] | select(.name == "weirlock").version')
          if [ "$GITHUB_REF_NAME" != "v$version" ]; then
            echo "::error::The tag is $GITHUB_REF_NAME, but Cargo.toml has the version $version"
            exit 1
          fi
          if [ -z "$REGISTRY" ]; then
            echo "::error::Set the repository variable IMAGE_REGISTRY"
            exit 1
          fi
      - name: Build each crate from its package
        run: cargo publish --workspace --locked --dry-run

  wheel:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { runner: ubuntu-latest, target: x86_64-unknown-linux-gnu, manylinux: "2_28" }
          - { runner: ubuntu-24.04-arm, target: aarch64-unknown-linux-gnu, manylinux: "2_28" }
          - { runner: ubuntu-latest, target: x86_64-unknown-linux-musl, manylinux: musllinux_1_2 }
          - { runner: ubuntu-24.04-arm, target: aarch64-unknown-linux-musl, manylinux: musllinux_1_2 }
          - { runner: macos-latest, target: aarch64-apple-darwin }
          - { runner: macos-15-intel, target: x86_64-apple-darwin }
          - { runner: windows-latest, target: x86_64-pc-windows-msvc }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      # One wheel serves every Python with the GIL from this one on.
      - uses: actions/setup-python@v5
        with:
          python-version: "3.10"
      - uses: PyO3/maturin-action@v1
        with:
          args: --release --locked --out dist
          target: ${{ matrix.target }}
          manylinux: ${{ matrix.manylinux || 'auto' }}
          rust-toolchain: ${{ env.RUST }}
      - name: Try the wheel
        if: ${{ !endsWith(matrix.target, 'musl') }}
        run: |
          python -m pip install dist/*.whl fastapi uvicorn
          python tests/install/first_example.py
      - name: Try the wheel on Alpine
        if: endsWith(matrix.target, 'musl')
        run: |
          docker run --rm --volume "$PWD:/checkout:ro" --workdir /checkout python:3.10-alpine \
            sh -c 'pip install dist/*.whl fastapi uvicorn && python tests/install/first_example.py'
      - uses: actions/upload-artifact@v4
        with:
          name: python-${{ matrix.target }}
          path: dist
          if-no-files-found: error

  sdist:
    runs-on: ubuntu-latest
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: PyO3/maturin-action@v1
        with:
          command: sdist
          args: --out dist
          rust-toolchain: ${{ env.RUST }}
      - uses: actions/upload-artifact@v4
        with:
          name: python-sdist
          path: dist
          if-no-files-found: error

  image:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { runner: ubuntu-latest, arch: amd64 }
          - { runner: ubuntu-24.04-arm, arch: arm64 }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    env:
      ARCH: ${{ matrix.arch }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: docker build --tag "weirlock:$ARCH" .
      - name: Check that it serves from a read-only root, and stops on SIGTERM
        run: |
          docker run --detach --name gateway --read-only --publish 127.0.0.1:9090:9090 "weirlock:$ARCH" \
            serve --forward-auth nginx --limit 10/minute --admin 0.0.0.0:9090
          curl --fail --retry 10 --retry-delay 1 --retry-all-errors http://127.0.0.1:9090/health
          docker stop gateway
          test "$(docker wait gateway)" = 0
      - run: docker save --output "$ARCH.tar" "weirlock:$ARCH"
      - uses: actions/upload-artifact@v4
        with:
          name: image-${{ matrix.arch }}
          path: ${{ matrix.arch }}.tar

  # A version can't be published twice, so nothing is published until everything has been built.
  # The jobs that may publish compile nothing, so no dependency's code runs with their rights.
  publish-python:
    if: github.event_name == 'push'
    needs: [check, wheel, sdist, image]
    runs-on: ubuntu-latest
    timeout-minutes: 10
    environment: release
    permissions:
      id-token: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          pattern: python-*
          merge-multiple: true
          path: dist
      - uses: pypa/gh-action-pypi-publish@release/v1
        with:
          skip-existing: true

  publish-crates:
    if: github.event_name == 'push'
    needs: [check, wheel, sdist, image]
    runs-on: ubuntu-latest
    timeout-minutes: 20
    environment: release
    permissions:
      contents: read
      id-token: write
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: rustup toolchain install "$RUST" --profile minimal && rustup default "$RUST"
      - uses: rust-lang/crates-io-auth-action@v1
        id: auth
      # Cargo publishes each crate after those it depends on, and leaves out `publish = false`.
      - run: cargo publish --workspace --locked --no-verify
        env:
          CARGO_REGISTRY_TOKEN: ${{ steps.auth.outputs.token }}

  publish-image:
    if: github.event_name == 'push'
    needs: [check, wheel, sdist, image]
    runs-on: ubuntu-latest
    timeout-minutes: 20
    environment: release
    permissions:
      packages: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          pattern: image-*
          merge-multiple: true
      # GitHub's own registry takes the token that GitHub makes for this job.
      - uses: docker/login-action@v3
        with:
          registry: ${{ vars.IMAGE_REGISTRY }}
          username: ${{ github.actor }}
          password: ${{ github.token }}
      - name: Push both architectures under one tag
        env:
          REGISTRY: ${{ vars.IMAGE_REGISTRY }}
        run: |
          image="$REGISTRY/${GITHUB_REPOSITORY,,}:${GITHUB_REF_NAME#v}"
          for arch in amd64 arm64; do
            docker load --input "$arch.tar"
            docker tag "weirlock:$arch" "$image-$arch"
            docker push "$image-$arch"
          done
          docker buildx imagetools create --tag "$image" "$image-amd64" "$image-arm64"
