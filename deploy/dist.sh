#!/usr/bin/env bash
# Writes an archive for each system, and their checksums. Usage: dist.sh DIR [OS/ARCH...], from the top of a clone.
set -euo pipefail
out=$1
shift
[ $# -gt 0 ] || set -- linux/amd64 linux/arm64 darwin/arm64
version=$(sed -n 's/^version = "\(.*\)"/\1/p' python/pyproject.toml)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$out"
for system; do
  name=treepo-$version-${system/\//-}
  GOOS=${system%/*} GOARCH=${system#*/} CGO_ENABLED=0 go build -trimpath -ldflags '-s -w' -o "$work/$name/" ./cmd/treepo
  tar -c --exclude __pycache__ --exclude '*.go' LICENSE README.md docs examples python deploy/grafana.json | tar -x -C "$work/$name"
  tar -czf "$out/$name.tar.gz" -C "$work" "$name"
done
cd "$out"
$(command -v sha256sum || echo shasum -a 256) treepo-*.tar.gz >SHA256SUMS
