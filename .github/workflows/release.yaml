# Pushing the tag vX.Y.Z publishes the image, the chart and the programs under the repository's own name.
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  build:
    strategy:
      matrix:
        include:
          - {arch: amd64, runner: ubuntu-24.04}
          - {arch: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    permissions:
      contents: read
      packages: write
    env:
      ARCH: ${{ matrix.arch }}
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v4
      - name: Check that the tag, the crate and the chart agree
        run: |
          version=${GITHUB_REF_NAME#v}
          grep -Fx "version = \"$version\"" Cargo.toml
          grep -Fx "version: $version" charts/gpu-operator/Chart.yaml
          grep -Fx "appVersion: $version" charts/gpu-operator/Chart.yaml
      - name: Build and push the image, and take the program out of it
        run: |
          image="ghcr.io/${GITHUB_REPOSITORY,,}:${GITHUB_REF_NAME#v}-$ARCH"
          docker build --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" --tag "$image" .
          docker run --rm "$image" --version
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          docker push "$image"
          docker cp "$(docker create "$image"):/usr/local/bin/gpu-operator" gpu-operator
          tar -czf "gpu-operator-linux-$ARCH.tar.gz" gpu-operator LICENSE NOTICE
      - uses: actions/upload-artifact@v4
        with:
          name: program-${{ matrix.arch }}
          path: gpu-operator-linux-*.tar.gz

  build-macos:
    strategy:
      matrix:
        include:
          - {arch: amd64, target: x86_64-apple-darwin}
          - {arch: arm64, target: aarch64-apple-darwin}
    runs-on: macos-15
    env:
      ARCH: ${{ matrix.arch }}
      TARGET: ${{ matrix.target }}
    steps:
      - uses: actions/checkout@v4
      - name: Build the program
        run: |
          rustup toolchain install 1.95 --profile minimal --target "$TARGET"
          cargo +1.95 build --release --locked --target "$TARGET"
          cp "target/$TARGET/release/gpu-operator" .
          tar -czf "gpu-operator-darwin-$ARCH.tar.gz" gpu-operator LICENSE NOTICE
      - uses: actions/upload-artifact@v4
        with:
          name: program-darwin-${{ matrix.arch }}
          path: gpu-operator-darwin-*.tar.gz

  publish:
    needs: [build, build-macos]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
      id-token: write
      attestations: write
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v4
      - uses: azure/setup-helm@v4
      - uses: sigstore/cosign-installer@v3
      - uses: actions/download-artifact@v4
        with:
          pattern: program-*
          merge-multiple: true
          path: dist
      - uses: anchore/sbom-action@v0
        with:
          file: Cargo.lock
          format: spdx-json
          output-file: dist/gpu-operator.spdx.json
          upload-artifact: false
          upload-release-assets: false
      - name: Publish and sign the image and the chart
        id: published
        run: |
          image="ghcr.io/${GITHUB_REPOSITORY,,}" version=${GITHUB_REF_NAME#v}
          chart=$image/charts/gpu-operator
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          docker buildx imagetools create --tag "$image:$version" "$image:$version-amd64" "$image:$version-arm64"
          image_digest=$(docker buildx imagetools inspect "$image:$version" --format '{{json .Manifest}}' | jq -er .digest)

          .github/package-chart.sh "$image" dist
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          chart_digest=$(helm push "dist/gpu-operator-$version.tgz" "oci://$image/charts" 2>&1 | sed -n 's/^Digest: //p')

          cosign sign --yes "$image@$image_digest" "$chart@$chart_digest"
          printf '%s\n' "image=$image" "image_digest=$image_digest" "chart=$chart" "chart_digest=$chart_digest" >>"$GITHUB_OUTPUT"
      - uses: actions/attest-build-provenance@v2
        with:
          subject-name: ${{ steps.published.outputs.image }}
          subject-digest: ${{ steps.published.outputs.image_digest }}
          push-to-registry: true
      - uses: actions/attest-sbom@v2
        with:
          subject-name: ${{ steps.published.outputs.image }}
          subject-digest: ${{ steps.published.outputs.image_digest }}
          sbom-path: dist/gpu-operator.spdx.json
          push-to-registry: true
      - uses: actions/attest-build-provenance@v2
        with:
          subject-name: ${{ steps.published.outputs.chart }}
          subject-digest: ${{ steps.published.outputs.chart_digest }}
          push-to-registry: true
      - uses: actions/attest-build-provenance@v2
        with:
          subject-path: dist/*.tar.gz
      - name: Publish the programs
        run: |
          .github/krew-manifest.sh "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" "$GITHUB_REF_NAME" dist >dist/gpu.yaml
          sums=$(cd dist && sha256sum -- *)
          echo "$sums" >dist/SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes dist/*
