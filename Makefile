PYTHON ?= python3
PYTEST = .venv/bin/python -m pytest --numprocesses auto --maxprocesses 4 --dist loadgroup --no-loadscope-reorder
# The tests start many processes, which are slow to import without bytecode.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo test quick lint

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("roadlake needs Python 3.11 or newer. Try: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	.venv/bin/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	@touch $@

demo: install
	@.venv/bin/roadlake demo

test: install
	$(PYTEST)

quick: install
	$(PYTEST) --quick -rfE

lint: install
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports
	npx --yes @biomejs/biome@2.6.12 ci --error-on-warnings
