# On a version tag: test, build for each platform, push to the owner's registry with hack/release, and
# attach the CLI archives, the install manifest and the Flux plugin's manifest to a release.
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - name: Check that the tag is the package's version
        run: |
          version=$(cargo metadata --no-deps --format-version 1 | jq -r '.packages[0].version')
          test "v$version" = "$GITHUB_REF_NAME"
      - name: Run every check
        run: |
          PATH=$PATH:$CONDA/bin
          # shellcheck source=/dev/null
          . hack/tools
          cargo deny --locked check advisories
          .ci/run
          hack/install-check --debug --build-dir target

  build:
    strategy:
      matrix:
        include:
          # The Dockerfile's base keeps the glibc that the CLI needs at 2.36.
          - {platform: linux-amd64, runner: ubuntu-24.04, container: "rust:1.100-bookworm"}
          - {platform: linux-arm64, runner: ubuntu-24.04-arm, container: "rust:1.100-bookworm"}
          - {platform: darwin-amd64, runner: macos-15-intel}
          - {platform: darwin-arm64, runner: macos-15}
    runs-on: ${{ matrix.runner }}
    container: ${{ matrix.container }}
    env:
      PLATFORM: ${{ matrix.platform }}
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - name: Install Rust
        if: runner.os == 'macOS'
        run: rustup default 1.100
      - name: Build the binary and its archive
        run: |
          cargo build --profile dist --locked --bin valfold
          target/dist/valfold merge examples/main-job/platform/podinfo/values.yaml
          mkdir -p built/assets
          tar -czf "built/assets/valfold-$PLATFORM.tar.gz" LICENSE -C target/dist valfold
      - name: Assemble the image
        if: runner.os == 'Linux'
        run: hack/image --binary target/dist/valfold --save "built/$PLATFORM.tar"
      - uses: actions/upload-artifact@v7
        with:
          name: ${{ matrix.platform }}
          path: built
          retention-days: 1

  release:
    needs: [test, build]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v8
        with:
          path: built
          merge-multiple: true
      - name: Push the image, the manifests and the chart
        run: |
          PATH=$PATH:$CONDA/bin
          # shellcheck source=/dev/null
          VALFOLD_TOOLS="crane flux helm kustomize" . hack/tools
          registry=ghcr.io/${GITHUB_REPOSITORY_OWNER,,}
          crane auth login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          hack/release --image built/linux-amd64.tar --image built/linux-arm64.tar "$registry"
          mkdir pushed
          flux pull artifact "oci://$registry/valfold-manifests:${GITHUB_REF_NAME#v}" --output pushed
          kustomize build pushed/config/default >built/assets/install.yaml
      - name: Publish the release
        run: |
          hack/release-assets "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" "$GITHUB_REF_NAME" built/assets
          gh release create "$GITHUB_REF_NAME" built/assets/* --verify-tag --generate-notes
