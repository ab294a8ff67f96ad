PYTHON ?= python3
VENV ?= .venv
CHROMIUM ?= chromium
NBS ?= $(wildcard nbs/*.ipynb nbs/tutorials/*.ipynb)
export PATH := $(abspath $(VENV))/bin:$(PATH)
export PYTHONPATH := $(CURDIR)

.PHONY: demo test lint generated notebooks docs site-test export bench

demo: $(VENV)/.run
	python -m treeweights_nb.demo

# A fresh cache makes the tests compile the source as it stands.
test: lint generated
	cache=$$(mktemp -d) && trap 'rm -rf "$$cache"' EXIT && export NUMBA_CACHE_DIR=$$cache XDG_CACHE_HOME=$$cache && \
	nbdev_test --n_workers 2 && pytest -q -n 2 --dist loadfile && NUMBA_BOUNDSCHECK=1 pytest -q tests/bounds

lint: $(VENV)/.dev
	ruff check .
	mypy

# The package must be what the notebooks generate.
generated: $(VENV)/.dev
	copy=$$(mktemp -d) && trap 'rm -rf "$$copy"' EXIT && cp -r nbs settings.ini _quarto.yml "$$copy" && \
	(cd "$$copy" && nbdev_export) && diff -r -x __pycache__ -x py.typed "$$copy/treeweights_nb" treeweights_nb

export: $(VENV)/.dev
	nbdev_export

docs: $(VENV)/.dev
	@command -v quarto >/dev/null || { echo "Quarto must be on the PATH: see https://quarto.org"; exit 1; }
	rm -rf _proc
	nbdev_docs --n_workers 2

site-test: $(VENV)/.dev
	CHROMIUM=$(CHROMIUM) pytest -q -n 2 site_tools/test_site.py

# The site shows stored outputs. Notebooks import the package, so export comes first.
notebooks: export
	for notebook in $(NBS); do exec_nb $$notebook --dest $$notebook --exc_stop || exit; done
	nbdev_clean

bench: $(VENV)/.bench
	python -m benchmarks $(ARGS)

$(VENV)/pyvenv.cfg:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.run: settings.ini setup.py | $(VENV)/pyvenv.cfg
	pip install -q -e . && touch $@

$(VENV)/.dev $(VENV)/.bench: $(VENV)/.%: settings.ini setup.py | $(VENV)/pyvenv.cfg
	pip install -q -e ".[dev,$*]" && touch $@
