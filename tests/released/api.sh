#!/usr/bin/env bash
# Compares the exported Go names with those of the last release, which api.zip holds. It needs no history.
# With a checkout of a release as its argument, it records that one's instead.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT
GOBIN=$work go install golang.org/x/exp/cmd/apidiff@v0.0.0-20261211212107-2c960c75c82f

if [ $# = 1 ]; then
  (cd "$1" && GOFLAGS=-trimpath "$work/apidiff" -m -w "$here/api.zip" treepo)
  exit
fi

cd "$here/../.."
"$work/apidiff" -m -incompatible "$here/api.zip" treepo >"$work/changes" 2>"$work/log" || { cat "$work/log"; exit 1; }
if grep '^- ' "$work/changes" | grep -vxFf "$here/api-harmless.txt"; then
  echo "These changes break programs that were written against the last release; keep the old names working."
  exit 1
fi
