# make features DATA=path/to/memes
# make train DATA=path/to/memes HEAD=mlp
# make ablate DATA=path/to/memes
# make predict RUN=runs/memes-mlp DATA=path/to/pictures OUT=scores.csv
# make rank DATA=path/to/pictures OUT=ranked.csv
#
# Without DATA, the synthetic demo is used. ARGS passes any other flags on.

# Values are quoted, so that a path may hold spaces, quotes or a dollar sign. Only those on
# make's command line count: the environment may well have a DATA or an OUT of its own.
given = $(if $(filter command line,$(origin $1)),$(value $1))
word_of = $(if $(call given,$1),$2 '$(subst ','\'',$(call given,$1))')

PYTHON ?= python3
CONDA = micromamba
BUILD = cpu
# Once `make detectron2` has made its environment, the jobs that name that detector run in it.
DETECTRON2 := .venv-detectron2
HAS_DETECTRON2 := $(wildcard $(DETECTRON2)/conda-meta/detectron2-*.json)
WANTS_DETECTRON2 := $(filter detectron2 detectron2:%,$(call given,DETECTOR))$(filter full,$(call given,RECIPE))
VENV ?= $(if $(and $(WANTS_DETECTRON2),$(HAS_DETECTRON2)$(filter detectron2,$(MAKECMDGOALS))),$(DETECTRON2),.venv)
BIN := $(VENV)/bin
READY := $(VENV)/.installed
PACKAGES := cache classifiers features pipeline
# Each runs the script of its name in benchmarks/.
SCRIPTED := $(addprefix bench-,captions containers copies engines feed few labels ocr predict prevalence rank review suite table)

COMMON = $(call word_of,DATA)$(call word_of,RECIPE, --recipe)$(call word_of,DETECTOR, --detector)$(call word_of,CACHE, --cache)$(call word_of,DEVICE, --device)
TRAINING = $(call word_of,HEAD, --head)$(call word_of,FEATURES, --features)$(call word_of,FUSION, --fusion)$(call word_of,FOLDS, --folds)$(call word_of,OUT, --out)
unexport DATA RECIPE DETECTOR CACHE DEVICE HEAD FEATURES FUSION FOLDS OUT RUN

.PHONY: all install detectron2 tesseract inspect features transcribe train ablate predict rank
.PHONY: test test-detectron2 lint
.PHONY: soak bench bench-ablate bench-job bench-scale bench-intervals bench-text bench-visualbert
.PHONY: $(SCRIPTED) check check-host test-host bench-feed-host .links .typecheck
.NOTPARALLEL:

# A dataset's ablation takes minutes, so it waits for `make ablate`.
all: features train $(if $(call given,DATA),,ablate)

install: $(READY)

# detectron2 is not on PyPI, and conda-forge's build needs conda-forge's torch.
detectron2:
	@test -n '$(HAS_DETECTRON2)' || $(CONDA) create -y -q -p ./$(DETECTRON2) -c conda-forge \
		--override-channels python=3.12 pip 'detectron2=0.6=$(BUILD)*' 'pytorch=*=$(BUILD)*' >&2
	@$(MAKE) --no-print-directory install VENV=$(DETECTRON2)

# For Bengali on pictures. conda-forge's build needs no root, and memefuse looks in its own BIN.
# Only version 5 lists its languages with their folder.
tesseract: $(READY)
	@if PATH="$(BIN):$$PATH" tesseract --list-langs 2> /dev/null | xargs | grep -q ' in /.* ben\b'; then :; \
	elif command -v $(CONDA) > /dev/null; then \
		$(CONDA) create -y -q -p "$(abspath $(VENV))/tesseract" -c conda-forge --override-channels tesseract >&2 && \
		ln -sf ../tesseract/bin/tesseract $(BIN)/tesseract; \
	elif command -v brew > /dev/null; then brew install tesseract-lang >&2; \
	elif command -v apt-get > /dev/null; then as_root=$$(test "$$(id -u)" = 0 || echo sudo); \
		$$as_root apt-get update -qq >&2 && \
		$$as_root apt-get install -qq --no-install-recommends tesseract-ocr tesseract-ocr-ben >&2; \
	else echo "Install Tesseract 5 with its Bengali data, or else micromamba." >&2; exit 1; fi
	@echo "Tesseract is ready, so Bengali is read from pictures." >&2

inspect: $(READY)
	@$(BIN)/memefuse inspect $(call word_of,DATA) $(ARGS)

features: $(READY)
	@$(BIN)/memefuse features $(COMMON) $(call word_of,FEATURES,--features) $(ARGS)

transcribe: $(READY)
	@$(BIN)/memefuse transcribe $(COMMON) $(call word_of,OUT,--out) $(ARGS)

train: $(READY)
	@$(BIN)/memefuse train $(COMMON) $(TRAINING) $(ARGS)

ablate: $(READY)
	@$(BIN)/memefuse ablate $(COMMON) $(TRAINING) $(ARGS)

predict: $(READY)
	@$(BIN)/memefuse predict $(call word_of,RUN) $(COMMON)$(call word_of,HEAD, --head) $(call word_of,OUT,--out) $(ARGS)

rank: $(READY)
	@$(BIN)/memefuse rank $(COMMON) $(call word_of,OUT,--out) $(ARGS)

check: $(READY)
	@$(BIN)/memefuse check $(call word_of,DEVICE,--device) $(ARGS)

# The four folders as one package, for what cannot use the mapping in pyproject.toml.
.links .typecheck:
	@mkdir -p $@/memefuse && touch $@/memefuse/__init__.py
	@for name in $(PACKAGES); do ln -sfn ../../$$name $@/memefuse/$$name; done

# These run the checkout with $(PYTHON) and the packages that it has, and install nothing.
HOST_PYTHON = PYTHONPATH="$$PWD/.links$${PYTHONPATH:+:$$PYTHONPATH}" $(PYTHON)
MAIN := -c 'from memefuse.pipeline.cli import main; main()'

check-host: .links
	@$(HOST_PYTHON) $(MAIN) check $(call word_of,DEVICE,--device) $(ARGS)

test-host: .links
	@$(HOST_PYTHON) -m pytest tests/features/test_cuda.py $(ARGS)

bench-feed-host: .links
	@$(HOST_PYTHON) benchmarks/feed.py $(call word_of,DATA) $(ARGS)

# The tiny models gain nothing from a second thread, so two processes take half the time.
test: $(READY)
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist worksteal $(ARGS)

test-detectron2: detectron2
	REQUIRE_DETECTRON2=1 $(DETECTRON2)/bin/pytest tests/features/test_detectron2.py $(ARGS)

lint: $(READY) .typecheck
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	MYPYPATH=.typecheck $(BIN)/mypy -p memefuse
	MYPYPATH=.typecheck $(BIN)/mypy benchmarks

bench: $(READY)
	@$(BIN)/python benchmarks/speed.py $(call word_of,DATA) $(ARGS)

bench-scale: $(READY)
	@$(BIN)/python benchmarks/scale.py $(ARGS)

bench-intervals: $(READY)
	@$(BIN)/python benchmarks/intervals.py $(ARGS)

bench-job: $(READY)
	@$(BIN)/python benchmarks/main_job.py $(call word_of,DATA) $(ARGS)

bench-ablate: $(READY)
	@$(BIN)/python benchmarks/ablation.py $(call word_of,DATA) $(ARGS)

$(SCRIPTED): bench-%: $(READY)
	@$(BIN)/python benchmarks/$*.py $(call word_of,DATA) $(ARGS)

bench-text bench-visualbert: bench-%: $(READY)
	@$(BIN)/python benchmarks/papers.py $* $(call word_of,DATA) $(ARGS)

soak: $(READY)
	@$(BIN)/python benchmarks/soak.py $(ARGS)
	@$(BIN)/python benchmarks/soak_runs.py $(ARGS)

$(READY): pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "memefuse needs Python 3.11 or newer: make PYTHON=python3.11")'
	@echo "Installing into $(VENV); the first time takes a few minutes." >&2
	@test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	@$(BIN)/pip install --quiet --editable '.[dev,int8,ray]' >&2
	@touch $@
