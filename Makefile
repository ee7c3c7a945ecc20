PYTHON ?= python3
DEVICE ?= cpu
BIN := .venv/bin
PIP := $(BIN)/pip install --quiet --constraint constraints.txt

OLDEST := .venv-oldest
PEERS := .venv-peers
# Idle threads must not spin, as both cores run tests; and the many subprocesses need bytecode.
TESTING := OMP_WAIT_POLICY=passive OPENBLAS_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE=
PYTEST := pytest --quiet --numprocesses 2 --dist loadgroup

.PHONY: demo test test-slow test-generic test-oldest lint docs bench scatter peers check-install

demo: .venv/demo
	mkdir -p demo
	$(BIN)/python examples/simulate_pairs.py demo/simulated.pairs.gz
	$(BIN)/coalesce contacts demo/simulated.pairs.gz --dedup --min-mapq 30 --min-distance 1kb \
		--bin-size 50kb,250kb,1Mb --balance -o demo/simulated.mcool \
		--report demo/qc.json --plot demo/qc.png --force
	$(BIN)/python examples/enhance_hic.py demo/simulated.mcool --bin-size 50kb \
		--picture demo/enhanced.png --force
	@echo "Pictures of the simulated sample: demo/qc.png, demo/enhanced.png"

test: .venv/dev
	$(TESTING) $(BIN)/$(PYTEST) -m "not slow" $(ARGS)

test-slow: .venv/dev
	$(TESTING) $(BIN)/$(PYTEST) -m slow $(ARGS)

test-generic: .venv/dev
	$(TESTING) NUMBA_CPU_NAME=generic $(BIN)/$(PYTEST) -m "not slow" tests/kernels tests/hic/test_parser.py

test-oldest: $(OLDEST)/ready
	$(TESTING) CONDA_PREFIX=$(abspath $(OLDEST)) $(OLDEST)/bin/$(PYTEST) $(ARGS)

lint: .venv/dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/dev
	$(BIN)/sphinx-build --quiet --fresh-env --fail-on-warning --conf-dir docs . build/site
	@echo "The manual: build/site/README.html"

bench: .venv/dev
	$(BIN)/python benchmarks/run.py --device $(DEVICE) $(ARGS)

# Compiles for several minutes the first time; pip caches the result.
scatter: .venv/torch
	$(PIP) --no-build-isolation torch-scatter

peers: $(PEERS)/ready

check-install: .venv/dev
	bash .ci/check-install

# Torch comes first and alone, so that no other package chooses its version.
.venv/torch: constraints.txt
	$(PYTHON) -m venv .venv
	$(PIP) --upgrade pip setuptools wheel
	$(PIP) torch
	touch $@

.venv/demo: .venv/torch pyproject.toml
	$(PIP) --editable '.[plot]'
	touch $@

.venv/dev: .venv/torch pyproject.toml
	$(PIP) --editable '.[dev]'
	touch $@

# PyPI's old torch comes with gigabytes of CUDA, and conda-forge has it for the CPU alone.
$(OLDEST)/ready: constraints-oldest.txt pyproject.toml
	micromamba create --quiet --yes --prefix $(CURDIR)/$(OLDEST) --override-channels \
		--channel conda-forge python=3.12 pytorch-cpu=2.6 numpy=1.26.2 pip
	$(OLDEST)/bin/pip install --quiet --constraint constraints-oldest.txt --editable '.[test]'
	touch $@

# The peers compile for a minute, and need an older pandas, so they have an environment of their own.
$(PEERS)/ready:
	@command -v bgzip || { echo "pairtools needs bgzip, from htslib (Debian's tabix)"; exit 1; }
	$(PYTHON) -m venv $(PEERS)
	$(PEERS)/bin/pip install --quiet pairtools cooltools multiqc pypairix 'pandas<3'
	touch $@
