PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt
PACKAGES := assets clients codec server
ENGINE := $(wildcard codec/engine/csrc/*)

.PHONY: wasm demo test lint bench bench-peer mini clean

demo: .venv/.base
	$(BIN)/tonewire demo --force

test: .venv/.dev
	$(BIN)/pytest -n auto --maxprocesses 4

# import-linter and mypy need the folders as they are installed, under one `tonewire` package.
lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/typecheck/tonewire && mkdir -p build/typecheck/tonewire
	cp -R $(PACKAGES) build/typecheck/tonewire && touch build/typecheck/tonewire/__init__.py
	cd build/typecheck && PYTHONPATH=. ../../$(BIN)/lint-imports --no-cache --no-logo ../../pyproject.toml
	cd build/typecheck && ../../$(BIN)/mypy --strict --config-file ../../pyproject.toml tonewire

bench: .venv/.base build/nano-formula/config.json
	$(BIN)/tonewire bench --model mini
	$(BIN)/tonewire bench --model build/nano-formula

bench-peer: .venv/.dev build/nano-formula/config.json
	$(INSTALL) transformers
	$(INSTALL) --no-deps vllm-omni
	$(BIN)/tonewire bench --model build/nano-formula --peer

# Rebuilds the corpus and trains the bundled model and prior afresh, on one core. A rerun resumes.
mini: .venv/.dev
	$(BIN)/tonewire train corpus build/corpus
	$(BIN)/tonewire train codec build/corpus/train -o build/mini --minutes 300 --batch 48 --threads 1 --compile
	$(BIN)/tonewire train prior build/corpus/train -o build/mini --model build/mini --minutes 30 --threads 1
	cp build/mini/config.json build/mini/model.safetensors build/mini/prior.safetensors assets/mini

clean:
	rm -rf .venv build *.egg-info tonewire-demo.wav codec/engine/*.so

# Nano's shape with formula weights, which cost the same to run as trained ones.
build/nano-formula/config.json: | .venv/.base
	$(BIN)/python tests/conformance/make_weights.py nano build/nano-formula

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.base: pyproject.toml constraints.txt $(ENGINE) | $(BIN)/python
	$(INSTALL) --editable .
	touch $@

.venv/.dev: pyproject.toml constraints.txt $(ENGINE) | $(BIN)/python
	$(INSTALL) --editable '.[dev]'
	touch $@ .venv/.base

# The browser's engine is committed, so that installs need no toolchain. A test checks that it is
# what this rule makes with Debian 12's clang, lld, wasi-libc and libclang-rt-14-dev-wasm32.
ENGINE_FLAGS := -std=c11 -Wall -Wextra -Werror -fno-math-errno -Icodec/engine/csrc
WASM_SOURCES := $(sort $(filter-out %/isa_generic.c %/prior.c %/prior_program.c,$(filter %.c,$(ENGINE))))

wasm: build/engine/engine.wasm
	install -m 644 $< clients/web/engine.wasm

build/engine/engine.wasm: $(ENGINE) Makefile
	mkdir -p $(@D)
	clang --target=wasm32-wasi -msimd128 -mbulk-memory -mnontrapping-fptoint -O2 $(ENGINE_FLAGS) \
	  -fvisibility=hidden -mexec-model=reactor $(WASM_SOURCES) -o $@ \
	  -Wl,--export-dynamic,--export=malloc,--export=free,--strip-all,--stack-first,-z,stack-size=262144
