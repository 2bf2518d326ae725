#!/bin/sh
# inside.sh WAY: what a newcomer would type. run.sh starts this in a bare system, with the repository at /source.
set -eu
export DEBIAN_FRONTEND=noninteractive

install() {
  apt-get update -qq
  apt-get install -qq --no-install-recommends "$@" >/dev/null
}

has_no_compiler() {
  if command -v cc || command -v clang-19 || command -v ld; then
    echo "This system has a compiler, so the test would prove nothing." >&2
    exit 1
  fi
}

try_the_command() {
  planish compile zoo:resnet18 -o resnet18.so
  planish compile zoo:resnet18 -o arm.so --target aarch64
  planish bench resnet18.so --seconds 0.2
  planish verify zoo:resnet18 >verified.txt
  tail -n 1 verified.txt
}

try_with_pip() {
  install python3-venv
  python3 -m venv /environment
  . /environment/bin/activate
  pip install --quiet --disable-pip-version-check "$1"
  try_the_command
  python - <<'END'
import numpy as np
import planish

picture = np.random.default_rng(0).standard_normal((1, 3, 224, 224), np.float32)
np.testing.assert_array_equal(planish.compile("zoo:resnet18")(picture), planish.load_module("resnet18.so")(picture))
END
  python /source/examples/lazy_arrays.py
}

cd "$HOME"
case $1 in
  wheel)
    try_with_pip /planish-*.whl
    has_no_compiler
    [ -z "$(find /usr -name 'libLLVM*')" ]
    ;;
  deb)
    install /planish_*.deb
    has_no_compiler
    try_the_command
    install cmake gcc libc6-dev
    cat >CMakeLists.txt <<'END'
cmake_minimum_required(VERSION 3.25)
project(Classify C)
find_package(Planish REQUIRED)
add_executable(classify /source/examples/classify.c)
planish_add_model(classify zoo:resnet18 NAME resnet18)
END
    cmake -B build --log-level=WARNING
    cmake --build build
    build/classify
    ;;
  git)
    make -C /source packages-build packages-python >/dev/null
    try_with_pip git+file:///source
    ;;
  checkout)
    make -C /source demo
    make -C /source test
    ;;
  *)
    echo "There is no way '$1'; expected wheel, deb, git or checkout." >&2
    exit 2
    ;;
esac
