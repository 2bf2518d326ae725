#!/bin/sh
# run.sh [SECONDS [PARSER...]]: fuzzes each parser in turn. `make fuzz` builds the programs and the samples first.
set -eu
cd "$(dirname "$0")/../build/fuzz"
seconds=${1:-300}
[ $# -eq 0 ] || shift
[ $# -gt 0 ] || set -- $(ls bin | sed -n 's/_fuzzer$//p')

mkdir -p seeds
find samples -type f -size -32k -exec sh -c 'for file; do cp "$file" "seeds/$(cksum <"$file" | tr " " -)"; done' - {} +
for parser; do
  mkdir -p "corpus/$parser"
  if ! "bin/${parser}_fuzzer" "corpus/$parser" seeds -max_total_time="$seconds" -max_len=32768 -timeout=10 \
    -artifact_prefix="$PWD/$parser-" 2>"$parser.log"; then
    tail -n 40 "$parser.log"
    exit 1
  fi
  echo "$parser: $(tail -n 1 "$parser.log")"
done
