# Every target installs what it lacks. docs/contributing.md describes them.

PLANISH := build/bin/planish
PYTHON := .venv/bin/python
DEMO := build/demo
BUNDLE := build/gpu-bundle
# For make_bundle, such as "--target cuda-sm_90 --candidates 8 resnet18".
BUNDLE_OPTIONS ?= --candidates 2
CUDA_TOOLKIT := $(and $(wildcard /usr/local/cuda/include/cudnn.h),$(wildcard /usr/local/cuda/lib64/libnvrtc.so.13))
C_FILES = $(wildcard $(shell git ls-files --cached --others --exclude-standard '*.c' '*.cpp' '*.h' ':!*/stored/*'))

# Ninja already uses every core, and two installers must not run at once.
.NOTPARALLEL:
# For llama-cpp-python, which is built for this CPU.
export CMAKE_ARGS := -DLLAVA_BUILD=OFF
.PHONY: all command configure-python bench-api bench-arrays bench-operators deb wheel test-install test-transformers test-ray demo demo-library test build-sanitize test-sanitize test-gpu gpu-bundle test-models bench bench-networks bench-scoreboard bench-compiling bench-language bench-language-steps bench-quantized bench-weight-types bench-regression bench-formats bench-limits bench-hard-use bench-tosa fuzz lint format clean

all: packages-build python-build configure-python
	cmake --build --preset release --target planish packages

# Needs no Python, so that the demo needs only Debian's packages.
command: packages-build configure-release
	cmake --build --preset release --target planish

demo-library: command
	@mkdir -p $(DEMO)
	$(PLANISH) compile zoo:resnet18 -o $(DEMO)/resnet18.so

demo: demo-library
	cc examples/classify.c -I $(DEMO) "$(CURDIR)/$(DEMO)/resnet18.so" -o $(DEMO)/classify
	$(DEMO)/classify
	$(PLANISH) bench $(DEMO)/resnet18.so
	$(PLANISH) verify zoo:resnet18

test: packages-build packages-test python-test python-tosa python-cuda configure-python
	cmake --build --preset release
	ctest --preset release
	$(PYTHON) -m pytest -m 'not models and not transformers'

test-transformers: all python-transformers
	$(PYTHON) -m pytest -m transformers

# ThreadSanitizer is slow, so it gets only the tests that start threads.
build-sanitize: configure-asan configure-tsan
	cmake --build --preset asan --target tests
	cmake --build --preset tsan --target runtime_test driver_test api_test

test-sanitize: packages-build packages-test build-sanitize
	ctest --preset asan
	build/tsan/tests/runtime_test
	build/tsan/tests/driver_test --gtest_filter='Threads.*'
	build/tsan/tests/api_test --gtest_filter='Api.Threads'

test-ray: all python-ray
	$(PYTHON) -m pytest tests/cluster

test-gpu: packages-build packages-test python-test python-cuda configure-python
	cmake --build --preset release
	$(PLANISH) devices
	PLANISH_REAL_GPUS=1 build/tests/gpu_test
	PLANISH_REAL_GPUS=1 $(PYTHON) -m pytest tests/gpu -m 'gpu'
	build/tests/bundle/make_bundle build/gpu-timing resnet18
	cp build/tests/bundle/kit/* build/gpu-timing
	build/gpu-timing/run.sh resnet18

gpu-bundle: packages-build python-build python-cuda configure-release
	cmake --build --preset release --target make_bundle check_bundle
	rm -rf $(BUNDLE)
	build/tests/bundle/make_bundle $(BUNDLE) $(BUNDLE_OPTIONS)
	cp build/tests/bundle/kit/* $(BUNDLE)
	mkdir $(BUNDLE)/sources
	cp -r --parents include python/runtime.cpp python/devices.* python/tensors.* $(BUNDLE)/sources
	cp -r .venv/lib/python*/site-packages/nanobind $(BUNDLE)/sources
	tar -C build -czf $(BUNDLE).tar.gz gpu-bundle
	du -sh $(BUNDLE) $(BUNDLE).tar.gz

test-models: all python-models
	$(PYTHON) -m pytest -m models

bench: bench-networks bench-language

bench-networks: all python-bench
	$(PYTHON) -m bench.race $(ARGS)

bench-scoreboard: all python-bench
	$(PYTHON) -m bench.scoreboard $(ARGS)

bench-compiling: all python-bench
	$(PYTHON) -m bench.compiling $(ARGS)

bench-language: all python-models python-genai
	$(PYTHON) -m bench.language $(ARGS)

bench-language-steps: all python-models
	$(PYTHON) -m bench.language_steps $(ARGS)

bench-regression: all python-models
	$(PYTHON) -m bench.regression $(ARGS)

bench-quantized: all python-bench
	$(PYTHON) -m bench.quantized $(ARGS)

bench-weight-types: all python-models
	$(PYTHON) -m bench.weight_types $(ARGS)

bench-formats: all python-test
	$(PYTHON) -m bench.formats $(ARGS)

bench-limits: all python-test
	$(PYTHON) -m bench.limits $(ARGS)

bench-hard-use: all packages-test python-test
	$(PYTHON) -m bench.hard_use $(ARGS)

bench-tosa: all python-test python-tosa
	$(PYTHON) -m bench.tosa

bench-operators: all python-test
	$(PYTHON) -m bench.operators $(ARGS)

bench-arrays: all python-test
	$(PYTHON) -m bench.arrays $(ARGS)

bench-api: all packages-test
	cmake --build --preset release --target call_timer
	$(PYTHON) -m bench.api $(ARGS)

deb: packages-build packages-deb configure-release
	cmake --build --preset release --target planish planish_shared planish_tosa_shared
	cd build && cpack

# WHEEL_PYTHON is the Python that the wheel is for.
WHEEL_PYTHON := $(PYTHON)
wheel: packages-build python-wheel
	rm -rf build/wheel/plain
	$(WHEEL_PYTHON) -m pip wheel --no-deps -w build/wheel/plain --config-settings 'build-dir=build/wheel/{cache_tag}' .
	PATH="$(CURDIR)/.venv/bin:$$PATH" auditwheel repair -w build/dist build/wheel/plain/*.whl

test-install: packages-bare wheel deb
	tests/install/run.sh $(ARGS)

# The end-to-end tests leave the small files that the fuzzers start from.
fuzz: all packages-test python-test configure-fuzz
	cmake --build --preset fuzz
	$(PYTHON) -m pytest tests/io -m 'not models' --basetemp=build/fuzz/samples
	fuzz/run.sh $(ARGS)

# clang-tidy reads generated headers, the example's among them.
lint: packages-lint python-lint python-cuda all demo-library
	@clang-format-22 --dry-run --Werror $(C_FILES)
	$(PYTHON) scripts/check_layers.py
	$(PYTHON) scripts/check_families.py
	$(PYTHON) scripts/check_names.py
	$(PYTHON) -m ruff format --check
	$(PYTHON) -m ruff check
	$(PYTHON) -m mypy
	@$(PYTHON) scripts/tidy.py $(filter-out %.h,$(C_FILES))

format: packages-lint python-lint
	@clang-format-22 -i $(C_FILES)
	$(PYTHON) -m ruff check --select I --fix
	$(PYTHON) -m ruff format

clean:
	rm -rf build

packages-%:
	@scripts/install-packages.sh requirements/debian-$*.txt

python-tosa: packages-python
	@scripts/install-python.sh requirements/python-tosa.txt .venv/tosa

python-genai: packages-python
	@scripts/install-python.sh requirements/python-genai.txt .venv/genai

python-cuda: packages-python
	@scripts/install-python.sh requirements/python-cuda.txt .venv/cuda
	@$(if $(CUDA_TOOLKIT),,scripts/install-python.sh requirements/python-cuda-toolkit.txt .venv/cuda)

python-%: packages-python
	@scripts/install-python.sh requirements/python-$*.txt

configure-python:
	cmake --preset release --log-level=WARNING -DPLANISH_PYTHON="$(CURDIR)/$(PYTHON)"
	@echo "$(CURDIR)/build/python" >"$$($(PYTHON) -c 'import site; print(site.getsitepackages()[0])')/planish.pth"

configure-%:
	cmake --preset $* --log-level=WARNING
