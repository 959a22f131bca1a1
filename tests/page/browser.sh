#!/usr/bin/env bash
# Leaves a Chromium at DIR/chromium: the one on PATH, or else Debian's headless one, unpacked there with the libraries
# that the system lacks. Debian keeps only its latest builds, so no version can be named. Usage: browser.sh DIR
set -euo pipefail
mkdir -p "$1"
cd "$1"
rm -f chromium
if installed=$(command -v chromium); then
  ln -s "$installed" chromium
  exit
fi
command -v apt-get >/dev/null || { echo "the page's tests need a browser; put chromium on PATH" >&2; exit 1; }
[ "$(id -u)" != 0 ] || apt-get update -qq
apt-get install --simulate --reinstall --no-install-recommends chromium-headless-shell fonts-dejavu-core |
  awk '/^Inst/ {print $2}' | xargs apt-get download -qq -o APT::Sandbox::User="$(id -un)"
for package in *.deb; do dpkg -x "$package" .; done
rm ./*.deb
cat >fonts.conf <<'END'
<fontconfig>
  <include ignore_missing="yes">/etc/fonts/fonts.conf</include>
  <dir prefix="relative">usr/share/fonts</dir>
</fontconfig>
END
cat >chromium <<'END'
#!/bin/sh
here=$(cd "$(dirname "$0")" && pwd)
libraries=$(echo "$here"/usr/lib/*-linux-gnu)
export LD_LIBRARY_PATH="$libraries:$libraries/pulseaudio" FONTCONFIG_FILE="$here/fonts.conf"
exec "$here/usr/lib/chromium/chromium-headless-shell" "$@"
END
chmod +x chromium
