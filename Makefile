PYTHON ?= python3
VENV ?= .venv
CHROMIUM ?= chromium
NBS ?= $(wildcard nbs/*.ipynb nbs/tutorials/*.ipynb)
LOWEST ?= .venv-lowest
NEWEST ?= .venv-newest
NEWEST_PYTHON ?= 3.15

# The make that comes with macOS ignores an exported PATH, so recipes call programs by path.
BIN := $(abspath $(VENV))/bin
export PATH := $(BIN):$(PATH)
export PYTHONPATH := $(CURDIR)

.PHONY: demo test test-lowest test-newest lint generated notebooks docs site-test export bench

demo: $(VENV)/.run
	$(BIN)/python -m treeweights_nb.demo

# A fresh cache makes the tests compile the source as it stands.
FRESH_CACHE = cache=$$(mktemp -d) && trap 'rm -rf "$$cache"' EXIT && export NUMBA_CACHE_DIR=$$cache XDG_CACHE_HOME=$$cache

test: lint generated
	$(FRESH_CACHE) && \
	$(BIN)/nbdev_test --n_workers 2 && $(BIN)/pytest -q -n 2 --dist loadfile && NUMBA_BOUNDSCHECK=1 $(BIN)/pytest -q tests/bounds

# The short suite at both ends of the declared versions. micromamba supplies the interpreters.
setting = $(shell sed -n 's/^$(1) = //p' settings.ini)
SHORT_SUITE = -m pytest -q -n 2 --dist loadfile @tests/short_suite.txt

test-lowest: $(LOWEST)/.test
	$(FRESH_CACHE) && $(LOWEST)/bin/python $(SHORT_SUITE)

test-newest: $(NEWEST)/bin/python
	$< -m pip install -q --upgrade --upgrade-strategy eager -e ".[test]"
	$(FRESH_CACHE) && $< $(SHORT_SUITE)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/mypy

# The package must be what the notebooks generate.
generated: $(VENV)/.dev
	copy=$$(mktemp -d) && trap 'rm -rf "$$copy"' EXIT && cp -r nbs settings.ini _quarto.yml "$$copy" && \
	(cd "$$copy" && $(BIN)/nbdev_export) && diff -r -x __pycache__ -x py.typed "$$copy/treeweights_nb" treeweights_nb

export: $(VENV)/.dev
	$(BIN)/nbdev_export

docs: $(VENV)/.dev
	@command -v quarto >/dev/null || { echo "Quarto must be on the PATH: see https://quarto.org"; exit 1; }
	rm -rf _proc
	$(BIN)/nbdev_docs --n_workers 2

site-test: $(VENV)/.dev
	CHROMIUM=$(CHROMIUM) $(BIN)/pytest -q -n 2 site_tools/test_site.py

# The site shows stored outputs. Notebooks import the package, so export comes first.
notebooks: export
	for notebook in $(NBS); do \
		(cd $$(dirname $$notebook) && $(BIN)/exec_nb $(CURDIR)/$$notebook --dest $(CURDIR)/$$notebook --exc_stop) || exit; \
	done
	$(BIN)/nbdev_clean

bench: $(VENV)/.bench
	$(BIN)/python -m benchmarks $(ARGS)

$(VENV)/pyvenv.cfg:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.run: settings.ini setup.py | $(VENV)/pyvenv.cfg
	$(BIN)/pip install -q -e . && touch $@

$(VENV)/.dev $(VENV)/.bench: $(VENV)/.%: settings.ini setup.py | $(VENV)/pyvenv.cfg
	$(BIN)/pip install -q -e ".[dev,$*]" && touch $@

$(LOWEST)/bin/python:
	micromamba create -q -y -p $(abspath $(LOWEST)) -c conda-forge python=$(call setting,min_python) pip

$(NEWEST)/bin/python:
	micromamba create -q -y -p $(abspath $(NEWEST)) -c conda-forge python=$(NEWEST_PYTHON) pip

$(LOWEST)/.test: settings.ini setup.py | $(LOWEST)/bin/python
	$(LOWEST)/bin/python -m pip install -q -e ".[test]" $(patsubst %,'%',$(subst >=,==,$(call setting,requirements))) && touch $@
