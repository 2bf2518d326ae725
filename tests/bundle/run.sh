#!/bin/sh
# Checks the libraries beside it on this machine's GPUs, then times ResNet-18 in PyTorch if that is installed.
set -eu
here=$(dirname "$0")
log=$(mktemp)
trap 'rm -f "$log"' EXIT

status=0
"$here/check_bundle" "$here" "$@" >"$log" || status=$?
cat "$log"
"${PYTHON:-python3}" "$here/gpu_peer.py" "$(sed -n 's/^cuda:0 resnet18: .*, \([0-9.]*\) ms$/\1/p' "$log")"
exit $status
