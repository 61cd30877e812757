PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
BENCH ?= mixtures other_mixtures latent_classes selection regression posteriors many_fits hmm sklearn_adapter scaling sweep

.PHONY: demo test lint docs bench

# Options go in ARGS, as in: make demo ARGS="--rows 100000 --components 3"
demo: $(VENV)/.installed
	$(BIN)/python scripts/fit_simulated.py $(ARGS)

# Two workers, each with one BLAS thread, so that they do not spin against each other.
test: $(VENV)/.installed-test
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest -q -n 2 $(ARGS)

lint: $(VENV)/.installed-lint docs
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The manual, as build/manual/index.html. A broken link or a docstring that does not parse fails the build.
docs: $(VENV)/.installed-docs
	$(BIN)/mkdocs build --strict

# One at a time: make bench BENCH=regression ARGS="--only large"
bench: $(VENV)/.installed-bench
	for name in $(BENCH); do $(BIN)/python benchmarks/$$name.py $(ARGS) || exit; done

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.installed-%: $(VENV)/.installed
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
