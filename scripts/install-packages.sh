#!/bin/sh
# Installs those Debian packages of the list in $1 that are missing.
set -eu

if ! command -v dpkg-query >/dev/null; then
  echo "This is not a Debian system: assuming that the equivalents of $1 are installed." >&2
  exit 0
fi

missing=
for package in $(awk -v arch="$(dpkg --print-architecture)" '/^[a-z]/ && (NF == 1 || $2 == arch) { print $1 }' "$1"); do
  dpkg-query --show --showformat='${db:Status-Status}\n' "$package" 2>/dev/null | grep -qx installed ||
    missing="$missing $package"
done
[ -n "$missing" ] || exit 0

echo "Installing Debian packages:$missing"
sudo=
if [ "$(id -u)" -ne 0 ]; then
  if ! command -v sudo >/dev/null; then
    echo "There is no sudo here. As root, run: apt-get update && apt-get install$missing" >&2
    exit 1
  fi
  sudo=sudo
fi
# One unreachable source fails the update, though the others may have all we need.
$sudo apt-get update -qq || echo "Some package lists could not be updated; trying with the others." >&2
$sudo env DEBIAN_FRONTEND=noninteractive \
  apt-get install -qq --no-install-recommends -o DPkg::Lock::Timeout=300 $missing
