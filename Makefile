# Each target does all the set-up that it needs, and skips what is already done.
#
#   make run [MODEL=model.pt2]   lower and run a model; needs no PyTorch
#   make test [TESTS='-k name']  the C tests, then the Python ones
#   make test-kernels            the CPU kernels under sanitizers, and NEON under qemu
#   make test-sanitizers         the C tests and a slice of the operators' under ASan and UBSan
#   make test-threads            the threaded C tests under TSan
#   make test-gpu [EVERY=1]      compiles for an H100, and runs tests on a stand-in; needs no GPU
#   make sweep [SWEEP=options]   all of PyTorch's operator samples; it resumes
#   make random-programs         5,000 random programs against eager, on every route
#   make fuzz [SECONDS=600]      each of the parsers' fuzzers for that long
#   make lint                    formatting, static analysis, warnings and types
#   make format                  fix the formatting
#   make bench                   time hlow against PyTorch and ONNX Runtime
#   make record                  update what is generated from the public interface
#   make dist                    an sdist, and from it a wheel that bundles its C dependencies

PYTHON ?= python3
VENV ?= .venv
MODEL ?= examples/digits.pt2
SECONDS ?= 600
EVERY ?= 4
JOBS ?= $(shell nproc)

BIN := $(abspath $(VENV))/bin
PIP := "$(BIN)/python" -m pip --disable-pip-version-check --quiet
PYTEST := "$(BIN)/python" -m pytest -q -n 2 --dist worksteal
# Directories are listed too, so that removing a file counts as a change.
SOURCES := CMakeLists.txt $(shell find cmake include python share src -name __pycache__ -prune -o -print)
C_FILES = $(shell find bench examples include python src tests -name '*.[ch]' -o -name '*.cpp')
TIDY_FILES = $(filter src/%.c python/%.c,$(C_FILES))
CONFIGURE = cmake -G Ninja --log-level=WARNING -DPython_EXECUTABLE="$(BIN)/python" \
  -B build/test -DCMAKE_BUILD_TYPE=RelWithDebInfo

export PYTHON
export PATH := $(BIN):$(PATH)

.PHONY: run test test-kernels test-sanitizers test-threads test-gpu sweep random-programs fuzz \
  lint lint-c lint-python format bench record dist clean system
.NOTPARALLEL:

run: $(VENV)/.hlow
	"$(BIN)/hlow" run "$(MODEL)"

test: $(VENV)/.hlow $(VENV)/.needs-test
	@tools/system-packages.sh test
	$(CONFIGURE)
	cmake --build build/test -j $(JOBS)
	ctest --test-dir build/test -j $(JOBS) --output-on-failure --no-tests=error
	"$(BIN)/python" -c 'import hlow; hlow.device()'
	cache=$$(mktemp -d) && trap 'rm -rf "$$cache"' EXIT && \
	  HLOW_CACHE_DIR=$$cache $(PYTEST) $(TESTS)

test-kernels:
	@tools/system-packages.sh kernels
	$(MAKE) -s -j $(JOBS) -f tests/c/variants/Makefile

test-sanitizers: $(VENV)/.needs-build $(VENV)/.needs-test
	@tools/system-packages.sh test
	tests/sanitizers/run.sh address $(TESTS)

test-threads: $(VENV)/.needs-build
	@tools/system-packages.sh test
	tests/sanitizers/run.sh thread

ON_STAND_IN = tests/ops tests/device tests/compile tests/models/test_training.py \
  tests/models/test_training_step.py

test-gpu: $(VENV)/.hlow $(VENV)/.needs-test $(VENV)/cuda
	work=$$(mktemp -d) && trap 'rm -rf "$$work"' EXIT && export HLOW_CACHE_DIR=$$work/cache && \
	  $(PYTEST) -m gpu tests/accelerator && \
	  plugin=$$("$(BIN)/python" tests/support/stand_in.py $$work) && \
	  HLOW_PLUGIN=$$plugin $(PYTEST) --every $(EVERY) $(ON_STAND_IN)

sweep: $(VENV)/.hlow $(VENV)/.needs-test
	"$(BIN)/python" tests/support/sweep.py --resume $(SWEEP)

random-programs: $(VENV)/.hlow $(VENV)/.needs-test
	HLOW_CACHE_DIR= "$(BIN)/python" tests/support/random_programs.py 0 5000

fuzz: $(VENV)/.hlow $(VENV)/.needs-test
	@tools/system-packages.sh fuzz
	tests/fuzz/run.sh $(SECONDS)

lint: lint-c lint-python

# It shares its build with the C tests.
lint-c: $(VENV)/.needs-build
	@tools/system-packages.sh test lint
	@echo clang-format; clang-format --dry-run --Werror $(C_FILES)
	$(CONFIGURE) -DHLOW_WERROR=ON
	cmake --build build/test -j $(JOBS)
	@echo clang-tidy; echo $(TIDY_FILES) | xargs -n 4 -P $(JOBS) clang-tidy -p build/test --quiet \
	  --extra-arg=-fno-caret-diagnostics

lint-python: $(VENV)/.needs-lint
	"$(BIN)/ruff" check
	"$(BIN)/ruff" format --check
	"$(BIN)/mypy"

format: $(VENV)/.needs-lint
	@tools/system-packages.sh lint
	@clang-format -i $(C_FILES)
	"$(BIN)/ruff" check --fix-only
	"$(BIN)/ruff" format

bench: $(VENV)/.hlow $(VENV)/.needs-bench
	"$(BIN)/python" bench/run.py

record: $(VENV)/.hlow $(VENV)/.needs-test
	"$(BIN)/python" tools/document_command.py
	"$(BIN)/python" tools/document_operators.py
	"$(BIN)/python" tools/record_interface.py

dist: $(VENV)/.hlow $(VENV)/.needs-dist
	@tools/system-packages.sh test
	rm -rf build/unrepaired build/backends dist
	"$(BIN)/python" tools/build_device_backends.py build/backends
	"$(BIN)/python" -m build --quiet --no-isolation --outdir build/unrepaired \
	  -C cmake.define.HLOW_DEVICE_BACKENDS="$(abspath build/backends)"
	"$(BIN)/auditwheel" repair --exclude libc10.so --exclude 'libtorch_*.so' --wheel-dir dist \
	  build/unrepaired/*.whl
	mv build/unrepaired/*.tar.gz dist
	"$(BIN)/twine" check --strict dist/*

clean:
	rm -rf build dist

system:
	@tools/system-packages.sh

$(VENV)/pyvenv.cfg: | system
	$(PYTHON) -m venv "$(VENV)"

.PRECIOUS: $(VENV)/.needs-%
$(VENV)/.needs-%: pyproject.toml $(VENV)/pyvenv.cfg
	@echo "Installing the Python packages for: $*"
	@"$(BIN)/python" tools/requirements.py $* >$@.txt
	@$(PIP) install --compile -r $@.txt
	@mv $@.txt $@

# It stays off sys.path, where JAX would try to start it.
$(VENV)/cuda: | $(VENV)/pyvenv.cfg
	@echo "Installing XLA's CUDA compiler"
	@"$(BIN)/python" tools/requirements.py cuda-compiler >$@.txt
	@$(PIP) install --no-deps --upgrade --target $@.new -r $@.txt
	@mv $@.new $@

# The build directory is kept, so that only what changed is compiled again.
$(VENV)/.hlow: $(SOURCES) $(VENV)/.needs-build
	@echo "Building hlow and installing it in $(VENV)"
	@SKBUILD_BUILD_DIR=build/package $(PIP) install --compile --no-deps --no-build-isolation .
	@touch $@
