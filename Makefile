PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt
PYTEST := $(BIN)/pytest -n auto --maxprocesses 4
PACKAGES := assets clients codec server
ENGINE := $(wildcard codec/engine/csrc/*)
NODE_MODULES := node_modules/.package-lock.json

.PHONY: wasm demo test test-long test-platforms lint bench bench-peer mini mimi-prior clean

demo: .venv/.base
	$(BIN)/tonewire demo

test: .venv/.dev $(NODE_MODULES) build/pipecat/.done build/oracles
	$(PYTEST) -m 'not long and not slow and not platforms'

test-long: .venv/.dev $(NODE_MODULES) build/pipecat/.done build/oracles
	$(PYTEST) -m 'long and not slow and not platforms'

# Firefox, WebKit, bundlers and Windows under Wine. One at a time, as the browsers play in real time.
test-platforms: .venv/.dev $(NODE_MODULES)
	tests/platforms/setup.sh browsers bundlers windows
	$(BIN)/pytest -m platforms tests/platforms -k '$(PLATFORMS)'

# import-linter and mypy need the folders as they are installed, under one `tonewire` package.
lint: .venv/.dev $(NODE_MODULES)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/typecheck/tonewire && mkdir -p build/typecheck/tonewire
	cp -R $(PACKAGES) build/typecheck/tonewire && touch build/typecheck/tonewire/__init__.py
	cd build/typecheck && PYTHONPATH=. ../../$(BIN)/lint-imports --no-cache --no-logo ../../pyproject.toml
	cd build/typecheck && ../../$(BIN)/mypy --strict --config-file ../../pyproject.toml tonewire
	npm run --silent lint

bench: .venv/.base build/nano-formula/config.json
	$(BIN)/tonewire bench --model mini
	$(BIN)/tonewire bench --model build/nano-formula

bench-peer: .venv/.dev build/nano-formula/config.json
	$(INSTALL) --no-deps vllm-omni
	$(BIN)/tonewire bench --model build/nano-formula --peer
	$(BIN)/tonewire bench --model kyutai/mimi --peer

# Rebuilds the corpus and trains the bundled model and priors afresh, on one core. A rerun resumes.
mini: .venv/.dev
	$(BIN)/tonewire train corpus build/corpus
	$(BIN)/tonewire train codec build/corpus/train -o build/mini --minutes 300 --batch 48 --threads 1 --compile
	$(BIN)/tonewire train prior build/corpus/train -o build/mini --model build/mini --minutes 30 --threads 1
	$(BIN)/tonewire train prior build/corpus/train -o build/recurrent --model build/mini --from build/mini --backbone rwkv --minutes 30 --threads 1
	cp build/mini/config.json build/mini/model.safetensors build/mini/phase.safetensors build/mini/prior.safetensors assets/mini
	cp build/recurrent/prior.safetensors assets/mini/recurrent.safetensors

mimi-prior: .venv/.dev
	$(BIN)/tonewire train corpus build/corpus-24k --rate 24000
	$(BIN)/tonewire train prior build/corpus-24k/train -o build/mimi-prior --model kyutai/mimi --precision int16 --minutes 75 --threads 1

clean:
	rm -rf .venv build node_modules *.egg-info tonewire-demo.wav codec/engine/*.so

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
	$(INSTALL) --no-deps distillmos xls-r-sqa resemblyzer  # they would pull in torchaudio
	$(INSTALL) --no-deps moshi rustymimi einops sentencepiece  # oracles, which pin another torch
	touch $@ .venv/.base

$(NODE_MODULES): package-lock.json
	npm ci --silent

# Pipecat needs an older soundfile and protobuf than the rest, so it has an environment of its own.
build/pipecat/.done: pyproject.toml constraints.txt | .venv/.dev
	$(PYTHON) -m venv build/pipecat
	grep -v '^soundfile' constraints.txt > build/pipecat/constraints.txt
	build/pipecat/bin/python -m pip install --quiet --constraint build/pipecat/constraints.txt --editable '.[pipecat]'
	touch $@

# The makers' code for Qwen3's tokenizer and SNAC. Qwen3's needs an older transformers than the rest.
build/oracles: | .venv/.dev
	$(BIN)/python -m pip install --quiet --no-deps --target $@ qwen-tts==0.1.1 snac==1.2.1 transformers==4.57.3 \
	  huggingface_hub==0.36.2 tokenizers==0.22.2 requests==2.34.2 urllib3==2.8.1 charset_normalizer==3.5.3

# Other builds of the engine. .ci/run lists the Debian packages that they need.
C_SOURCES := $(sort $(filter %.c,$(ENGINE)))
C_FLAGS := -std=c11 -Wall -Wextra -Werror -fno-math-errno -Icodec/engine/csrc
WASM := clang-14 --target=wasm32-wasi -msimd128 -mbulk-memory -mnontrapping-fptoint -O2 \
  -Wl,--strip-all,--stack-first,-z,stack-size=262144

# The browser's are committed, so that installs need no toolchain. A test checks that they are current.
wasm: build/engine/engine.wasm build/engine/prior.wasm
	install -m 644 $^ clients/web

build/engine/engine.wasm: $(ENGINE) | build/engine
	$(WASM) $(C_FLAGS) -fvisibility=hidden -mexec-model=reactor \
	  -Wl,--export-dynamic,--export=malloc,--export=free \
	  $(filter-out %/isa_generic.c codec/engine/csrc/prior%,$(C_SOURCES)) -o $@

build/engine/prior.wasm: $(ENGINE) | build/engine
	$(WASM) $(C_FLAGS) -fvisibility=hidden -mexec-model=reactor -Wl,--export=malloc,--export=free \
	  $(foreach name,new state_new state_free observe decode,-Xlinker --export=tw_prior_$(name)) \
	  $(filter %/dispatch.c %/isa_wasm.c %/loader.c codec/engine/csrc/prior%,$(C_SOURCES)) -o $@

build/engine/run: tests/codec/engine/run.c $(LIBRARY) | build/engine
	$(CC) $(C_FLAGS) $^ -o $@

build/engine/run.wasm: tests/codec/engine/run.c $(ENGINE) | build/engine
	$(WASM) $(C_FLAGS) $< $(C_SOURCES) -o $@

build/engine/run-neon: tests/codec/engine/run.c $(ENGINE) | build/engine
	aarch64-linux-gnu-gcc -O2 -static $(C_FLAGS) $< $(C_SOURCES) -lm -o $@

SANITIZED := clang -O0 -gline-tables-only -fsanitize=address,undefined -fno-sanitize-recover=all \
  -DLARGEST_CHUNK=0 -DUNROLLED= $(C_FLAGS)

build/engine/run-sanitized: tests/codec/engine/run.c $(ENGINE) | build/engine
	$(SANITIZED) $< $(C_SOURCES) -lm -o $@

build/engine/run-wide: tests/codec/engine/run.c tests/codec/engine/isa_wide.c $(ENGINE) | build/engine
	$(SANITIZED) $(filter-out %/isa_generic.c %.h,$^) -lm -o $@

build/engine:
	mkdir -p $@
