name: Release
on:
  push:
    tags: ["v*"]
permissions:
  contents: write
jobs:
  release:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - run: rustup default 1.95
      - run: .ci/run
      - run: cargo archive
      - run: gh release create "$GITHUB_REF_NAME" --generate-notes target/archive/*.tar.gz*
        env:
          GH_TOKEN: ${{ github.token }}
