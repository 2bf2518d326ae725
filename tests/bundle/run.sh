#!/bin/sh
# Checks and times the libraries beside it on this machine's GPUs. --help lists the options.
exec "${PYTHON:-python3}" -u "$(dirname "$0")/run.py" "$@"
