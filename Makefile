# `make demo` and `make test` install what they need into .venv.
PYTHON ?= python3
BIN := .venv/bin
# The driver's; empty with no GPU.
CUDA_MAJOR := $(shell nvidia-smi 2>/dev/null | sed -n 's/.*CUDA[A-Z ]* Version: *\([0-9]*\).*/\1/p')
export PATH := $(CURDIR)/$(BIN):$(PATH):/usr/local/cuda/bin

.PHONY: demo test lint install

demo: install
	$(BIN)/lookonce demo --out demo --overwrite

test: lint .venv/cuda12
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist worksteal

lint: .venv/dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

install: .venv/installed

# The steps that start with "-" are optional: without them, lookonce runs on the CPU and their tests skip.
.venv/installed: pyproject.toml
	@echo "Installing into .venv. With torch, that is about 6 GB and takes a few minutes."
	@if [ -f /etc/nv_tegra_release ]; then scripts/install-jetson.sh; fi
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[train]'
	-@$(BIN)/python -c 'from lookonce.hardware import tensorrt_flavour as found; exit(not found())' \
		|| { [ -n "$(CUDA_MAJOR)" ] && $(BIN)/pip install --quiet tensorrt-cu$(CUDA_MAJOR); } \
		|| $(BIN)/pip install --quiet tensorrt-rtx
	-@if [ -n "$(CUDA_MAJOR)" ]; then \
		$(BIN)/pip install --quiet 'cuda-bindings==$(CUDA_MAJOR).*' && scripts/install-pycuda.sh $(BIN)/python; fi
	touch $@

.venv/dev: .venv/installed
	$(BIN)/pip install --quiet --editable '.[train,dev]'
	$(BIN)/pip install --quiet --no-deps trackers  # for an example; its own OpenCV would replace the headless one
	-scripts/install-pycuda.sh $(BIN)/python
	-pkg-config --exists gobject-introspection-1.0 && $(BIN)/pip install --quiet --editable '.[gstreamer]'
	touch $@

# JetPack 6's compiler, kept apart so that it cannot shadow the CUDA that torch uses.
.venv/cuda12: | .venv/installed
	-$(BIN)/pip install --quiet --no-deps --target $@ 'nvidia-cuda-nvrtc-cu12==12.6.*' 'nvidia-cuda-runtime-cu12==12.6.*'
