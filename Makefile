PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
SOURCE := setup.cfg pyproject.toml $(shell find mpj launcher daemon -name '*.py')

.PHONY: demo test test-rig lint bench clean

demo: $(VENV)/installed
	$(BIN)/mpjrun -n 4 examples/pi.py

test: $(VENV)/installed $(VENV)/tools
	$(BIN)/pytest -n 3 $(TESTS)

# Needs root, iproute2, nftables and OpenSSH.
test-rig: $(VENV)/installed $(VENV)/tools
	$(BIN)/pytest -n 2 -m rig $(TESTS)

lint: $(VENV)/installed $(VENV)/tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/python .ci/check_imports.py

bench: $(VENV)/installed $(VENV)/tools
	$(BIN)/python benchmarks/one_machine.py

clean:
	rm -rf $(VENV) build dist *.egg-info

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

# A real install, not an editable one: the tests and benchmarks run what users get.
$(VENV)/installed: $(SOURCE) | $(BIN)/pip
	rm -rf build
	$(BIN)/pip install --quiet '.[mpich]'
	touch $@

$(VENV)/tools: setup.cfg | $(VENV)/installed
	$(BIN)/pip install --quiet '.[dev]'
	touch $@
