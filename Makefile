PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.with-dev

.PHONY: honest week nvflare nvflare-deployment million search extras replay fednrm-paper installation mutation bench fuzz test-long demo flower test lint soak crowd kills postgres service docs

# uv installs several times as fast as pip, but does not read pip's settings, so it is given them.
pip_setting = $$($(BIN)/pip config list | sed -n "s/^[^=]*\.$(1)='\(.*\)'$$/\1/p" | head -n 1)
INSTALL := UV_INDEX_URL="$(call pip_setting,index-url)" UV_FIND_LINKS="$(call pip_setting,find-links)" \
	$(BIN)/uv pip install --quiet --python $(BIN)/python -c constraints.txt

# uv compiles no bytecode, so Python must be allowed to keep it for the modules that are used.
unexport PYTHONDONTWRITEBYTECODE

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check 'uv>=0.13'

# Each of these files records that an extra is installed.
$(READY) .venv/.with-docs .venv/.with-fedrec: .venv/.with-%: pyproject.toml constraints.txt | $(BIN)/uv
	@echo "Installing the $* extra into .venv"
	@$(INSTALL) -e '.[$*]'
	@touch $@

demo: .venv/.with-fedrec
	$(BIN)/fedrec demo

# mkdocstrings looks for ruff on the path. The theme's warning is about a version that we exclude.
docs: .venv/.with-docs
	PATH="$(CURDIR)/$(BIN):$$PATH" NO_MKDOCS_2_WARNING=1 mkdocs build

# declearn needs an older pandas than the rest.
build/declearn/.ready:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --disable-pip-version-check declearn==2.9.1
	touch $@

# ONLY names cases. Flower must not call home.
bench: $(READY) build/declearn/.ready
	FLWR_TELEMETRY_ENABLED=0 FLWR_DISABLE_UPDATE_CHECK=1 OMP_NUM_THREADS=1 $(BIN)/python -m benchmarks \
		$(if $(ONLY),--only $(ONLY))

SENDERS ?= 1000000

# One committee round on two cores. Linux only.
million: $(READY)
	OMP_NUM_THREADS=1 $(BIN)/python -m benchmarks.million $(SENDERS)

# 100,000 honest uploads at and near the bound, of which none may be rejected. About seven minutes.
honest: $(READY)
	OMP_NUM_THREADS=1 $(BIN)/python -m tests.proofs.many_honest

flower: $(READY)
	$(BIN)/python -m tests.flower.deployment

# Linux only. NVFlare listens on every interface, so it gets a network of its own.
ISOLATED := OMP_NUM_THREADS=1 unshare --map-root-user --net sh -c 'ip link set lo up && exec "$$@"' sh

nvflare: $(READY)
	$(ISOLATED) $(BIN)/python -m tests.nvflare.simulation $(ONLY)

nvflare-deployment: $(READY)
	$(ISOLATED) $(BIN)/python -m tests.nvflare.deployment

installation:
	$(PYTHON) tests/installation.py

# ONLY names some of them, as in ONLY="base net".
extras: $(READY)
	$(BIN)/python -m tests.extras.matrix $(ONLY)

# CAIXIN is a folder with that log's articles.csv and clicks.csv.
week: $(READY)
	OMP_NUM_THREADS=1 $(BIN)/python -m benchmarks.week $(CAIXIN)

# It replays DAYS days of READERS readers, where 0 means all, through the real service.
DAYS ?= 7
READERS ?= 0
replay: $(READY)
	OMP_NUM_THREADS=1 $(BIN)/python -m tests.fedrec.deploying.replay $(CAIXIN) $(DAYS) $(READERS)

fednrm-paper: $(READY)
	$(BIN)/python -m tests.fedrec.full_size

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# mypy takes longest and uses one core, so the site is built beside it.
test: $(READY)
	$(MAKE) --no-print-directory --jobs 2 lint docs
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2

# Twenty client processes over TLS, killed, frozen and cut off at random. About twenty minutes.
soak: $(READY)
	OMP_NUM_THREADS=1 $(BIN)/python -m tests.net.soak

# A committee round over TLS: 5,000 of 10,000 senders come, and some are cut off mid-upload.
crowd: $(READY)
	OMP_NUM_THREADS=1 $(BIN)/python -m tests.net.crowd

# Server, worker, members and database are killed 200 times, on SQLite and PostgreSQL. Linux only.
kills: $(READY)
	OMP_NUM_THREADS=1 $(BIN)/python -m tests.net.kills

# The stored rounds' checks on a PostgreSQL server of their own. Needs its programs, and nginx.
postgres: $(READY)
	OMP_NUM_THREADS=1 SECAGG_TEST_POSTGRES=1 $(BIN)/pytest -q tests/net/test_stored_rounds.py
	OMP_NUM_THREADS=1 $(BIN)/python -m tests.net.kills 100 postgres
	OMP_NUM_THREADS=1 $(BIN)/python -m benchmarks.service workers

# A sender's cost to the HTTP service, and then 100,000 senders. About fifteen minutes. Linux only.
service: $(READY)
	OMP_NUM_THREADS=1 $(BIN)/python -m benchmarks.service cpu
	OMP_NUM_THREADS=1 $(BIN)/python -m benchmarks.service many

ROUNDS ?= 100000
JOBS ?= 1

test-long: $(READY)
	OMP_NUM_THREADS=1 $(BIN)/python -m tests.testing.long_run --rounds $(ROUNDS) --jobs $(JOBS)

# Every strategy of a lying server against 4 and 5 clients and against committees, on symbolic models.
search: $(READY)
	$(BIN)/python -m tests.protocol.search

FUZZ_SECONDS ?= 600
FUZZERS := $(addprefix fuzz-,messages series saved_clients saved_members tunings identities \
	committee proved saved_committee_members http_requests device_downloads)
.PHONY: $(FUZZERS) gpu

# Linux only. `make -j2 fuzz` runs two at once. Corpora and any findings go to fuzz/output/.
fuzz: $(FUZZERS)

# With more arenas, each new thread would reserve 64 MiB of the memory that a fuzzer may use.
$(FUZZERS): fuzz-%: .venv/.fuzz
	MALLOC_ARENA_MAX=1 OMP_NUM_THREADS=1 $(BIN)/python -m fuzz $* fuzz/output/$* -max_total_time=$(FUZZ_SECONDS)

.venv/.fuzz: $(READY)
	$(INSTALL) -e '.[fuzz]'
	touch $@

# Linux only. ONLY names packages or files. build/mutation.jsonl keeps what earlier runs found.
mutation: $(READY)
	$(INSTALL) 'mutmut==3.10.*'
	OMP_NUM_THREADS=1 $(BIN)/python -m tools.disable_guards $(ONLY)
	OMP_NUM_THREADS=1 $(BIN)/python -m tools.mutate $(ONLY)

# Without a GPU it says that it skipped.
gpu: $(READY)
	$(BIN)/python -m tests.gpu.check
