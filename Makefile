# Every target sets up what it needs in .venv. DATA is a data set's folder, ARGS are Hydra overrides:
#   make voc2007 DATA=/path/to/VOCdevkit/VOC2007 ARGS='train.C=1'
PYTHON ?= python3
PYTHON_VERSION := $(shell cat .python-version)
VENV ?= .venv
BIN := $(VENV)/bin
EXPERIMENTS := $(basename $(notdir $(wildcard experiments/*.yaml)))
# uv has its own environment, because it creates $(VENV) with the version in .python-version, whatever $(PYTHON) is.
UV := .uv/bin/uv
# Without bytecode, every command and worker starts seconds later wherever Python may not write it.
INSTALL := $(UV) pip install --quiet --compile-bytecode --python $(BIN)/python --constraint constraints.txt

# Quoted for the shell and not expanded by make, so that a path works as typed.
quote = '$(subst ','\'',$(1))'
ROOT = $(if $(value DATA),$(call quote,data.root=$(value DATA)))

.PHONY: constraints docs help $(EXPERIMENTS) reproduce bench models test lint torch vlfeat clean

help:
	@echo "experiments: $(EXPERIMENTS) reproduce"
	@echo "others:      test lint bench models torch vlfeat clean constraints docs"

$(EXPERIMENTS): $(VENV)/installed
	@$(BIN)/o2p run experiment=$@ $(ROOT) $(ARGS)

torch: $(VENV)/installed-torch

reproduce: $(VENV)/installed
	@$(BIN)/o2p reproduce $(ARGS)

bench: $(VENV)/installed-vlfeat $(VENV)/installed-contrib $(VENV)/installed-torch
	@PYTHONPATH=$(abspath $(VENV))/opencv-contrib $(BIN)/python scripts/benchmark.py $(ROOT) $(ARGS)

models: $(VENV)/installed
	@$(BIN)/python scripts/build_models.py $(ROOT) $(ARGS)
	@$(BIN)/python scripts/draw_example.py

test: $(VENV)/installed-dev
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile $(ARGS)

docs: $(VENV)/installed
	@$(BIN)/python scripts/update_settings_page.py

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

vlfeat: $(VENV)/installed-vlfeat

clean: $(VENV)/installed
	@$(BIN)/o2p clean $(ARGS)

$(UV):
	$(PYTHON) -m venv .uv
	.uv/bin/python -m pip install --quiet 'uv>=0.14'

# An environment with another Python version is replaced only if this Makefile installed it.
$(VENV)/created: .python-version | $(UV)
	$(BIN)/python --version 2> /dev/null | grep -qF " $(PYTHON_VERSION)." || \
		$(UV) venv --quiet --seed --no-project --python $(PYTHON_VERSION) $(if $(wildcard $(VENV)/installed),--clear) $(VENV)
	@touch $@

$(VENV)/installed: pyproject.toml constraints.txt $(VENV)/created | $(UV)
	$(INSTALL) --editable .
	@touch $@

$(VENV)/installed-dev $(VENV)/installed-torch: $(VENV)/installed-%: $(VENV)/installed
	$(INSTALL) --editable '.[$*]'
	@touch $@

$(VENV)/installed-vlfeat: $(VENV)/installed-dev
	@$(INSTALL) --no-build-isolation cyvlfeat || \
		{ echo "cyvlfeat needs a C compiler and VLFeat's headers: apt-get install libvlfeat-dev"; exit 1; }
	@touch $@

# Selective Search, a benchmark baseline, is in OpenCV's contrib build. Two builds cannot share one site-packages.
$(VENV)/installed-contrib: $(VENV)/installed
	$(INSTALL) --no-deps --target $(VENV)/opencv-contrib opencv-contrib-python-headless
	@touch $@

# Pins the latest releases. CUDA libraries are left to PyTorch, whose build depends on the platform.
constraints: | $(UV)
	echo opencv-contrib-python-headless | $(UV) pip compile --quiet pyproject.toml - --extra dev --extra torch --universal \
		--python-version $(PYTHON_VERSION) --no-header --no-annotate | grep -Ev '^(nvidia|cuda|triton)' > constraints.new
	mv constraints.new constraints.txt
