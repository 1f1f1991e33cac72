name: Release
on:
  push:
    tags: ["v*"]
permissions:
  contents: write
jobs:
  test:
    runs-on: ubuntu-latest
    container: rust:1.95-bookworm
    steps:
      - uses: actions/checkout@v4
      - run: .ci/run
  release:
    needs: test
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - run: rustup default 1.95
      - run: cargo archive
      - run: gh release create "$GITHUB_REF_NAME" --generate-notes target/archive/*.tar.gz*
        env:
          GH_TOKEN: ${{ github.token }}
