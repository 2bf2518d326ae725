#!/bin/sh
# run.sh [WAY...]: tries each way of getting Planish in a bare Debian 12 of its own. Needs root, and `make wheel deb`.
# The ways are wheel, deb, git (pip builds the last commit) and checkout (make demo and make test on it).
set -eu
cd "$(dirname "$0")/../.."
systems=${SYSTEMS:-$PWD/build/bare}
[ $# -gt 0 ] || set -- wheel deb git checkout

if [ ! -e "$systems/base" ]; then
  rm -rf "$systems/partial"
  mkdir -p "$systems"
  debootstrap --variant=minbase --include=make,git bookworm "$systems/partial" >"$systems/debootstrap.log"
  mv "$systems/partial" "$systems/base"
fi

for way; do
  root=$systems/$way
  rm -rf --one-file-system "$root"
  cp -a "$systems/base" "$root"
  # The network must look the same from within.
  cp /etc/resolv.conf /etc/hosts "$root/etc"
  cp /etc/ssl/certs/ca-certificates.crt "$root/etc/outer-certificates.crt"
  git clone --quiet --no-hardlinks . "$root/source"
  cp tests/install/inside.sh "$root"
  case $way in
    wheel) cp build/dist/planish-*-cp311-*.whl "$root" ;;
    deb) cp build/planish_*.deb "$root" ;;
  esac
  # The mounts are private, and end with the shell.
  unshare --mount sh -ec 'mount -t proc proc "$1/proc"; mount --rbind /dev "$1/dev"; mount --rbind /sys "$1/sys"
    exec chroot "$1" env -i HOME=/root PATH=/usr/bin:/usr/sbin PIP_CERT=/etc/outer-certificates.crt /inside.sh "$2"' \
    - "$root" "$way"
  rm -rf --one-file-system "$root"
  echo "$way: passed"
done
