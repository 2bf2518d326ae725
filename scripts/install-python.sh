#!/bin/sh
# Makes the environment $2, or .venv, if there is none, and installs the requirements in $1 unless it already meets them.
set -eu
venv=${2:-.venv}

if ! "$venv/bin/python" -c 'import pip' 2>/dev/null; then
  echo "Creating the Python environment $venv"
  /usr/bin/python3 -m venv "$venv"
fi

# Asking pip takes a second, so remember which state of the lists was met.
stamp="$venv/$(basename "$1").met"
wanted=$(cat "$(dirname "$1")"/python-*.txt | cksum)
[ "$(cat "$stamp" 2>/dev/null)" != "$wanted" ] || exit 0

echo "Installing into $venv what is missing of $1:" $(grep -v '^#' "$1")
# Compiling every module of PyTorch or Ray takes longer than compiling the few that are imported.
"$venv/bin/python" -m pip install --quiet --no-compile --disable-pip-version-check --requirement "$1"
echo "$wanted" >"$stamp"
