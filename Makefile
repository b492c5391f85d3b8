PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: test-long demo flower test lint soak

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt -e '.[dev]'
	touch $@

demo: $(READY)
	$(BIN)/fedrec demo

flower: $(READY)
	$(BIN)/python -m tests.flower.deployment

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2

# Twenty client processes over TLS, killed, frozen and cut off at random. About twenty minutes.
soak: $(READY)
	OMP_NUM_THREADS=1 $(BIN)/python -m tests.net.soak

test-long: $(READY)
	$(BIN)/python -m tests.testing.long_run
