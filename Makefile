# TensorFlow and LiteRT have no build for later versions.
PYTHON_VERSION := $(shell cat .python-version)
# Any Python installs uv, which finds or downloads PYTHON_VERSION. PYTHON names an interpreter.
PYTHON ?= $(PYTHON_VERSION)
VENV ?= .venv
BIN := $(VENV)/bin
UV := $(or $(shell command -v uv),.uv/bin/uv)
INSTALL := $(UV) pip install --quiet --python $(VENV) -c constraints.txt

.PHONY: demo test lint benchmark install-check container-check slow-check

demo: $(VENV)/installed
	$(BIN)/bench run suites/demo.yaml

test: $(VENV)/installed-dev
	$(BIN)/pytest -n 2 --dist worksteal

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/hadolint Dockerfile.wsl

# Needs BENCH_DATA and BENCH_WEIGHTS, and an idle machine.
benchmark: $(VENV)/installed-dev
	$(BIN)/pytest -m benchmarks --benchmark-columns=min

slow-check: $(VENV)/installed-dev
	$(BIN)/pytest -m slow

install-check: $(VENV)/installed-dev
	$(BIN)/pytest -m install

# Needs Docker or Podman, and the TF Hub YAMNet in BENCH_WEIGHTS.
container-check: $(VENV)/installed-dev
	$(BIN)/pytest -m container

# Run outside the checkout, where pyenv would refuse `python3` if it lacked .python-version's.
.uv/bin/uv:
	@(cd / && python3 -m venv "$(CURDIR)/.uv") && .uv/bin/pip install --quiet -c constraints.txt uv \
	  || { echo "Install uv, or python3 with its venv module, and run make again." >&2; exit 1; }

$(VENV)/pyvenv.cfg: .python-version | $(UV)
	@$(UV) venv --quiet --clear --seed --python $(PYTHON) $(VENV) 2>/dev/null \
	  || { echo "Install Python $(PYTHON_VERSION), or name one with make PYTHON=PATH." >&2; exit 1; }

$(VENV)/installed: pyproject.toml constraints.txt $(VENV)/pyvenv.cfg | $(UV)
	$(INSTALL) -e .
	touch $@

$(VENV)/installed-dev: pyproject.toml constraints.txt $(VENV)/pyvenv.cfg | $(UV)
	$(INSTALL) -e '.[dev]'
	touch $@ $(VENV)/installed
