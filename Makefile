PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
BIN := $(VENV)/bin
PIP ?= $(BIN)/pip
# Many tests wait for timeouts and subprocesses, so three processes suit even two cores.
TEST_PROCESSES ?= 3
# Every program in benchmarks/, except `thresholds`, which has no targets. `web` needs Node.
ALL_BENCHMARKS := $(basename $(notdir $(shell grep -l __main__ benchmarks/*.py)))
BENCHMARKS ?= $(filter-out thresholds $(if $(HAS_NODE),,web),$(ALL_BENCHMARKS))

# With Node 26 or later, `test`, `lint` and `bench` cover the TypeScript SDK and the journal too.
HAS_NODE := $(shell node --version 2>/dev/null | awk -F '[v.]' '$$2 >= 26')
TYPESCRIPT := $(if $(HAS_NODE),typescript)

export ORT_DISABLE_TELEMETRY := 1

.PHONY: install typescript demo journal test lint bench vectors constraints

install: $(VENV)/installed

$(VENV)/installed: pyproject.toml constraints.txt
	@command -v $(PYTHON) >/dev/null || { echo "voicekin needs $(PYTHON): set yours with make PYTHON=..."; exit 1; }
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	VIRTUAL_ENV=$(VENV) $(PIP) install --constraint constraints.txt --editable '.[av,cloud,cluster,postgres,mic,dev]'
	touch $@

node_modules/installed: package-lock.json
	@test -n "$(HAS_NODE)" || { echo "the TypeScript SDK and the journal need Node 26 or later"; exit 1; }
	npm ci --ignore-scripts --no-audit --no-fund --loglevel error
	touch $@

typescript: node_modules/installed
	npm run --silent build

demo: install
	$(BIN)/python examples/enroll_and_predict.py

journal: typescript install
	$(BIN)/python examples/journal/run.py

test: install $(TYPESCRIPT)
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses $(TEST_PROCESSES) --dist loadfile $(PYTEST_OPTIONS)

lint: install $(TYPESCRIPT)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(if $(HAS_NODE),npm run --silent lint)

# Runs every benchmark, and fails at the end if any missed a target.
bench: install $(TYPESCRIPT)
	@status=0; for name in $(BENCHMARKS); do $(BIN)/python -m benchmarks.$$name || status=1; done; exit $$status

# Regenerates the test vectors, after a change of the model or of logic that the SDKs share.
vectors: install
	$(BIN)/voicekin-cloud vectors examples/sample_voice.ogg --out protos/vectors

# Pins the latest release of each dependency. torch pins its own GPU libraries.
constraints: install
	$(BIN)/uv --quiet pip compile pyproject.toml --all-extras --upgrade --no-annotate --no-header -o $(VENV)/latest.txt
	{ echo '# The versions that `make install` takes. `make constraints` renews them.'; \
	  grep -vE '^(nvidia-|cuda-|triton|setuptools)' $(VENV)/latest.txt; } >constraints.txt
