MIN_VERSION := (3, 14)
# The first of these commands that runs and whose version satisfies the condition $(1).
find_python = $(shell for command in python3 python3.15 python3.14 python; do \
	$$command -c 'import sys; sys.exit(not sys.version_info[:2] $(1))' 2>/dev/null && echo $$command && break; done)
PYTHON ?= $(or $(call find_python,>= $(MIN_VERSION)),$(error malsight needs Python 3.14 or later. $(PYTHON_HINT)))
# The tests need ONNX Runtime and Ray, which have no build for Python 3.15.
TEST_PYTHON ?= $(or $(call find_python,== $(MIN_VERSION)),$(error the tests need Python 3.14. $(PYTHON_HINT)))
PYTHON_HINT := Install it with `uv python install 3.14`, with `pyenv install 3.14` or from python.org, and put python3.14 on PATH

# The base install has an environment of its own, which proves that it needs no torch.
BASE ?= .venv-base
DEV := .venv
LOWEST := .venv-lowest
WINDOWS := build/windows
DATA ?= build/data

# Debian's packages for the tests: two browsers, clamd's client, and the tools that write each container format.
TOOLS := 7zip arj chromium clamdscan cpio fdisk firefox-esr gcab genisoimage halibut libgsf-bin mscompress mtools \
	ncompress nsis ntfs-3g osslsigncode qemu-utils rpm squashfs-tools wixl zstd

.PHONY: demo test test-wheels test-lowest test-windows bench fuzz model tools

demo: $(BASE)/.installed
	@# Exit code 1 is a verdict, not a failure.
	programs=$$($(BASE)/bin/python -c 'import pip; print(pip.__path__[0])')/_vendor/distlib; \
	$(BASE)/bin/malsight render "$$programs/t32.exe" -o build/demo --view byteplot && \
	{ $(BASE)/bin/malsight scan "$$programs"/*.exe || [ $$? -eq 1 ]; }

test: $(DEV)/.installed tools
	$(DEV)/bin/ruff check
	$(DEV)/bin/ruff format --check
	$(DEV)/bin/mypy
	$(DEV)/bin/lint-imports
	$(DEV)/bin/pytest -n 2

test-wheels: $(DEV)/.installed
	$(DEV)/bin/python -m pip install --quiet uv
	$(DEV)/bin/python scripts/wheels.py

# The tests, with the lowest Python and the lowest version of each dependency that pyproject.toml allows.
test-lowest: $(DEV)/.installed tools
	$(DEV)/bin/python -m pip install --quiet uv
	$(DEV)/bin/uv venv --quiet --allow-existing --seed --python 3.14 $(LOWEST)
	$(DEV)/bin/uv pip compile --quiet pyproject.toml --extra train --extra serve --extra ray \
	--resolution lowest-direct --no-deps --python $(LOWEST) -o $(LOWEST)/lowest.txt
	$(DEV)/bin/uv pip install --quiet --python $(LOWEST) -r $(LOWEST)/lowest.txt -e '.[dev]'
	$(LOWEST)/bin/pytest -n 2 $(TESTS)

# Windows' own CPython and wheels, under Wine. It needs wine, binutils-mingw-w64-x86-64 and micromamba.
test-windows: $(DEV)/.installed
	$(DEV)/bin/python -m pip install --quiet uv
	test -d $(WINDOWS) || micromamba create -y -q -p $(CURDIR)/$(WINDOWS) --platform win-64 \
	-c conda-forge python=3.14
	$(DEV)/bin/uv pip install --quiet --python $(DEV)/bin/python --target $(WINDOWS)/Lib/site-packages \
	--python-platform windows --python-version 3.14 --only-binary :all: -r pyproject.toml \
	--extra learn --extra serve pip pytest pyzipper
	x86_64-w64-mingw32-ld --shared -e 0 tests/windows/bcryptprimitives.def -o $(WINDOWS)/bcryptprimitives.dll
	WINEPREFIX=$(CURDIR)/build/wine WINEDEBUG=-all WINEDLLOVERRIDES=ucrtbase=n PYTHONPATH='src;tests' \
	wine $(WINDOWS)/python.exe -m pytest --tb=short --noconftest -p no:cacheprovider tests/windows </dev/null 2>&1 \
	| tee build/windows.log
	tail -1 build/windows.log | grep passed | grep -qv 'failed\|error'

# ONLY names some of the benchmarks, as in ONLY="peers start".
bench: $(DEV)/.installed
	$(DEV)/bin/python -m pip install --quiet magika
	@# As a plain install does; without it, each start may compile the source again.
	$(DEV)/bin/python -m compileall -q src
	$(DEV)/bin/python -m benchmarks build/bench $(ONLY)

# SECONDS is for each of nine parsers.
fuzz: $(DEV)/.installed tools
	$(DEV)/bin/python -m pip install --quiet atheris
	$(DEV)/bin/python tests/fuzz.py $(or $(SECONDS),150)

# Without them, the tests use Playwright's own Chromium, and skip each format that lacks its tool.
tools: $(DEV)/.installed
	@dpkg -s $(TOOLS) >/dev/null 2>&1 || { [ "$$(id -u)" = 0 ] && apt-get update -qq \
	&& apt-get install -y -qq --no-install-recommends $(TOOLS) >/dev/null; } \
	|| command -v chromium >/dev/null || $(DEV)/bin/playwright install chromium

model: $(DEV)/.installed
	$(if $(CLONES),,$(error give CLONES=DIRECTORY, with the clones backdoors, maldeb, markov and malimg))
	for name in backdoors maldeb markov malimg; do \
	$(DEV)/bin/python scripts/byteplots.py $$name "$(CLONES)/$$name" $(DATA)/$$name || exit; done
	$(DEV)/bin/python scripts/benign.py $(DATA)/benign
	$(DEV)/bin/python scripts/labels.py $(DATA)
	$(DEV)/bin/python scripts/builtin_benign.py $(DATA)/shipped.csv $(DATA)/store
	$(DEV)/bin/python scripts/common_content.py $(DATA)/benign/labels.csv
	$(DEV)/bin/malsight train $(DATA)/builtin.csv --recipe data/builtin.toml --store $(DATA)/store \
	-o build/builtin.malsight
	cp build/builtin.malsight src/malsight/models/

$(BASE)/.installed: pyproject.toml
	$(PYTHON) -m venv --clear $(BASE)
	$(BASE)/bin/python -m pip install --quiet --editable .
	touch $@

$(DEV)/.installed: pyproject.toml
	$(DEV)/bin/python -c 'import sys; sys.exit(sys.version_info[:2] != $(MIN_VERSION))' 2>/dev/null \
	|| $(TEST_PYTHON) -m venv --clear $(DEV)
	$(DEV)/bin/python -m pip install --quiet --editable '.[train,serve,ray,dev]'
	touch $@
