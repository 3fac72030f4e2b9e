VENV ?= .venv
ifeq ($(OS),Windows_NT)
PYTHON ?= python
BIN := $(VENV)/Scripts
else
PYTHON ?= python3
BIN := $(VENV)/bin
endif
WHEEL := _build/wheel

# These tests need the built book.
PAGES := tests/site/test_pages.py tests/site/test_ledger.py tests/test_wheel.py
PAGES += tests/site/test_pdf.py

# The others come in shares, which make deals out to its two jobs.
FOLDERS := gpu networks release commands
SHARES := $(addprefix test-,$(FOLDERS))

.PHONY: book pdf test lint book-from-wheel test-pages test-rest $(SHARES)

book: $(VENV)/.installed-book
	$(BIN)/riskbook build --jobs 2

pdf: $(VENV)/.installed-pdf
	$(BIN)/riskbook build --jobs 2 --pdf

# Processes of one thread each do much more than one process of several.
test: $(VENV)/.installed-dev
	OMP_NUM_THREADS=1 $(MAKE) --jobs=2 lint test-pages test-rest $(SHARES)

$(SHARES): test-%: $(VENV)/.installed-dev
	$(BIN)/pytest tests/$*

test-rest: $(VENV)/.installed-dev
	$(BIN)/pytest $(addprefix --ignore=,$(PAGES) $(addprefix tests/,$(FOLDERS)))

test-pages: book-from-wheel
	$(BIN)/pytest $(PAGES) --site=_build/html

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

# The wheel comes before the checkout on the path, so a file it lacks fails the build.
# With PDF=1, the site gains the PDF, which needs Chromium.
book-from-wheel: $(VENV)/.installed-dev
	rm -rf $(WHEEL)
	$(BIN)/python -m pip wheel --quiet --no-deps --wheel-dir $(WHEEL) .
	$(BIN)/python -m pip install --quiet --no-deps --target $(WHEEL)/installed $(WHEEL)/*.whl
	PYTHONPATH="$(CURDIR)/$(WHEEL)/installed" $(BIN)/riskbook build --jobs 2 $(if $(PDF),--pdf)

CHECK_VERSION := -c "import sys; sys.version_info >= (3, 11) or sys.exit( \
	sys.executable + ' is too old. Name Python 3.11 or later: make PYTHON=python3.12')"

# A .venv that is too old or broken is made afresh. Any other VENV is never emptied.
$(addprefix $(VENV)/.installed-,book pdf dev): $(VENV)/.installed-%: pyproject.toml
	@test -x $(BIN)/pip && $(BIN)/python $(CHECK_VERSION) 2>/dev/null || { \
		$(PYTHON) $(CHECK_VERSION) && \
		$(PYTHON) -m venv $(if $(filter .venv,$(VENV)),--clear) $(VENV); }
	$(BIN)/python -m pip install --editable ".[$*]"
	touch $@
