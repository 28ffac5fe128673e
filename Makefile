PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
READY := $(VENV)/.ready
EXTRAS := .[xla,cluster,advice,dev]

.PHONY: demo test advice lint bench releases fuzz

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

bench: $(READY)
	$(BIN)/python benchmarks/reading.py
	$(BIN)/python benchmarks/capture_overhead.py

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
