#!/bin/sh
# run.sh [SECONDS [PARSER...]]: fuzzes each parser in turn. `make fuzz` builds the programs and the samples first.
set -eu
root=$(cd "$(dirname "$0")/.." && pwd)
cd "$root/build/fuzz"
seconds=${1:-600}
[ $# -eq 0 ] || shift
[ $# -gt 0 ] || set -- $(ls bin | sed -n 's/_fuzzer$//p')

# The words that a parser looks for are the short strings in its source.
dictionary() {
  case $1 in
    model) sources='import/model.cpp import/models/*.cpp import/models/families/*.cpp' ;;
    onnx) sources='io/tensors/onnx_*.cpp import/onnx/ops/*.cpp' ;;
    pickle | zip) sources='io/tensors/torch*.cpp io/tensors/npy.cpp' ;;
    template) sources='text/jinja/*.cpp' ;;
    tokenizer) sources='text/*.cpp import/models/*tokenizer*.cpp import/models/generation_config.cpp' ;;
    tosa) sources='tosa/*.cpp tosa/schema.json' ;;
    *) sources="io/tensors/$1*" ;;
  esac
  # This step stands outside the pipe, so that a source that has moved stops the script.
  text=$(cd "$root/src" && grep -hv '^#include' $sources)
  printf '%s\n' "$text" | LC_ALL=C grep -oE '"[]!#-[^-~]{1,48}"' | sort -u
  printf '"%s"\n' 0 -1 1e30 2147483647 4294967296 9223372036854775807 null
}

PYTHONPATH="$root:$root/tests" "$root/.venv/bin/python" -m support.fuzz_seeds corpus
mkdir -p seeds
find samples -type f -size -32k -exec sh -c 'for file; do cp "$file" "seeds/$(cksum <"$file" | tr " " -)"; done' - {} +
for parser; do
  case $parser in
    model | template | tokenizer | tosa) seeds= ;;
    *) seeds=seeds ;;
  esac
  dictionary "$parser" >"$parser.dict"
  mkdir -p "corpus/$parser"
  if ! "bin/${parser}_fuzzer" "corpus/$parser" $seeds -dict="$parser.dict" -max_total_time="$seconds" \
    -max_len=32768 -timeout=10 -artifact_prefix="$PWD/$parser-" 2>"$parser.log"; then
    tail -n 40 "$parser.log"
    exit 1
  fi
  echo "$parser: $(tail -n 1 "$parser.log")"
done
