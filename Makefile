PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
READY := $(VENV)/.ready
EXTRAS := .[xla,cluster,advice,dev]

.PHONY: demo test advice lowest lint bench releases fuzz

# Captures examples/train.py on the CPU, or reads its recording where torch_xla has no wheel.
demo: $(READY)
	@$(BIN)/python examples/demo.py

test: $(READY)
	$(BIN)/python -m pytest -q -n 2 --dist loadfile -m 'not advice'

# Applies each cure to a broken script, on real torch_xla and real libraries.
advice: $(READY)
	$(BIN)/python -m pytest -q -n 2 --dist loadfile -m advice

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# The oldest Python, with the oldest release of each dependency that pyproject.toml allows. Needs uv.
lowest:
	uv venv --quiet --clear --python 3.10 .venv-lowest
	uv pip install --quiet --python .venv-lowest --resolution lowest-direct -e '.[cluster]'
	uv pip freeze --quiet --python .venv-lowest --exclude-editable > .venv-lowest/lowest.txt
	uv pip install --quiet --python .venv-lowest -c .venv-lowest/lowest.txt -e '.[test]'
	.venv-lowest/bin/python -m pytest -q -n 2 --dist loadfile -m 'not (live or browser or advice)'

# A missed target fails it, but only after every figure is printed.
bench: $(READY)
	@status=0; for name in reading capture_overhead repro step_time cures memory_by_line profiles helpers numbers_overhead; \
	do $(BIN)/python benchmarks/$$name.py || status=1; done; exit $$status

releases: $(READY)
	$(BIN)/python benchmarks/releases.py

fuzz: $(READY)
	$(BIN)/python tests/fuzz.py

# uv installs torch in well under a minute; pip takes several.
$(READY): pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	if command -v uv >/dev/null; \
	then uv pip install --quiet --compile-bytecode --python $(BIN)/python -e '$(EXTRAS)'; \
	else $(BIN)/python -m ensurepip >/dev/null && $(BIN)/python -m pip install --quiet -e '$(EXTRAS)'; \
	fi
	touch $@
