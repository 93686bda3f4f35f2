#!/bin/sh
# Installs the Debian packages that the build wants, and any named as arguments, if it can do so
# without asking for a password. CMake downloads whichever header libraries are still missing.
set -u
command -v apt-get >/dev/null && command -v dpkg-query >/dev/null || exit 0

wanted="doctest-dev libstb-dev nlohmann-json3-dev libcli11-dev zlib1g-dev libjpeg-dev libtiff-dev libwebp-dev $*"
command -v cmake >/dev/null || wanted="$wanted cmake"
command -v "${CXX:-c++}" >/dev/null || wanted="$wanted g++"
missing=
for package in $wanted; do
  dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' || missing="$missing $package"
done
[ -n "$missing" ] || exit 0

if [ "$(id -u)" = 0 ]; then
  echo "Installing with apt-get:$missing"
  # shellcheck disable=SC2086
  apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $missing && exit 0
fi
echo "Not installed:$missing"
echo "CMake downloads missing headers into the build folder, and leaves out missing image libraries. To use the system's, run:"
echo "  sudo apt-get install$missing"
