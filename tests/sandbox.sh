#!/usr/bin/env bash
# Provides bubblewrap, which the code reward's tests need on Linux, unless it is on PATH. Usage: sandbox.sh DIR
set -euo pipefail
if command -v bwrap >/dev/null || [ "$(uname)" != Linux ]; then
  exit
fi
if ! command -v apt-get >/dev/null; then
  echo "the code reward's tests need bubblewrap 0.8 or later; install it, so that bwrap is on PATH" >&2
  exit 1
fi
if [ "$(id -u)" = 0 ]; then # programs then run as the user nobody, who may not be able to reach DIR
  apt-get update -qq
  apt-get install -y -qq bubblewrap python3
else # the Makefile puts DIR/usr/bin on PATH
  mkdir -p "$1"
  cd "$1"
  apt-get download -qq bubblewrap
  dpkg -x bubblewrap_*.deb .
  rm bubblewrap_*.deb
fi
