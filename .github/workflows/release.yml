# A tag such as v0.2.0 builds the wheels and a plain binary, tries them, and attaches them to a draft release.
name: release
on:
  push:
    tags: ["v*"]
  workflow_dispatch:
permissions:
  contents: read
jobs:
  build:
    strategy:
      matrix:
        include:
          - {runner: ubuntu-24.04, arch: x86_64}
          - {runner: ubuntu-24.04-arm, arch: aarch64}
    runs-on: ${{ matrix.runner }}
    # What is built against this image's glibc 2.28 runs on RHEL 8, Ubuntu 20.04 and later.
    container: quay.io/pypa/manylinux_2_28_${{ matrix.arch }}
    env:
      ARCH: ${{ matrix.arch }}
    steps:
      - uses: actions/checkout@v4
      - name: Install Rust and maturin
        run: |
          curl --proto '=https' --tlsv1.2 -sSf https://sh.rustup.rs | sh -s -- -y --profile minimal --default-toolchain 1.95
          /opt/python/cp312-cp312/bin/python -m venv /tmp/tools
          /tmp/tools/bin/pip install maturin pytest polars 'pandas>=3' pyarrow
          printf '%s\n' "$HOME/.cargo/bin" /tmp/tools/bin >> "$GITHUB_PATH"
      - name: Build
        run: |
          maturin build --release --compatibility manylinux_2_28 --out dist
          cargo build --release --locked
          tar -czf "dist/unstall-$ARCH-linux.tar.gz" LICENSE-MIT LICENSE-APACHE -C target/release unstall
      - name: Try both
        run: |
          target/release/unstall demo
          pip install --no-index dist/*.whl
          pytest --import-mode=importlib service/python/tests
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.arch }}
          path: dist
  publish:
    if: github.ref_type == 'tag'
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
          path: dist
      - run: gh release create "$GITHUB_REF_NAME" dist/* --draft --repo "$GITHUB_REPOSITORY" --title "$GITHUB_REF_NAME"
        env:
          GH_TOKEN: ${{ github.token }}
