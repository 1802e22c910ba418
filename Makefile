# `make help` lists the targets and their variables.

# Values are quoted, so that a path may hold spaces, quotes or a dollar sign. Only those on
# make's command line count: the environment may well have a DATA or an OUT of its own.
given = $(if $(filter command line,$(origin $1)),$(value $1))
quoted = '$(subst ','\'',$1)'
word_of = $(if $(call given,$1),$2 $(call quoted,$(call given,$1)))

PYTHON ?= python3
CONDA = micromamba
BUILD = cpu
# Once `make detectron2` has made its environment, the jobs that name that detector run in it.
DETECTRON2 := .venv-detectron2
HAS_DETECTRON2 := $(wildcard $(DETECTRON2)/conda-meta/detectron2-*.json)
WANTS_DETECTRON2 := $(filter detectron2 detectron2:%,$(call given,DETECTOR))$(filter full,$(call given,RECIPE))
VENV ?= $(if $(and $(WANTS_DETECTRON2),$(HAS_DETECTRON2)$(filter detectron2,$(MAKECMDGOALS))),$(DETECTRON2),.venv)
BIN := $(VENV)/bin
PACKAGES := cache classifiers features pipeline

# A target that depends on $(WITH)NAME gets that extra of pyproject.toml, the first time it runs.
INSTALLED := $(VENV)/.installed
WITH := $(VENV)/.with-
READY := $(INSTALLED) $(if $(findstring --workers,$(ARGS))$(findstring --ray,$(ARGS)),$(WITH)ray)
TRIED_TESSERACT := $(VENV)/.tried-tesseract
# The demos are in English, so only a user's own DATA may need Tesseract.
OCR := $(if $(filter-out demo/%,$(call given,DATA)),$(TRIED_TESSERACT))
GET_TESSERACT := sh '$(dir $(MAKEFILE_LIST))scripts/tesseract.sh' $(VENV) '$(CONDA)' >&2
# On Linux, PyPI's torch brings 4 GB of CUDA libraries, which only an NVIDIA card can use.
TORCH_INDEX ?= $(shell test "$$(uname)" = Linux && ! command -v nvidia-smi > /dev/null && echo https://download.pytorch.org/whl/cpu)
# pip would also look wherever its settings say, and a torchvision from there may not fit this torch.
FROM_TORCH_INDEX_ONLY = PIP_INDEX_URL='$(TORCH_INDEX)' PIP_EXTRA_INDEX_URL='$(TORCH_INDEX)' PIP_FIND_LINKS='$(BIN)'
# Compiling all of torch takes minutes, and Python compiles what it imports anyway.
export PIP_COMPILE ?= 0
unexport PYTHONDONTWRITEBYTECODE

MACHINE = $(call word_of,CACHE, --cache)$(call word_of,DEVICE, --device)
COMMON = $(call word_of,DATA)$(call word_of,RECIPE, --recipe)$(call word_of,DETECTOR, --detector)$(MACHINE)
TRAINING = $(call word_of,FEATURES, --features)$(call word_of,FOLDS, --folds)$(call word_of,OUT, --out)
unexport DATA RECIPE DETECTOR CACHE DEVICE HEAD FEATURES FUSION FOLDS OUT RUN RUNS

.PHONY: all demo inspect features transcribe train ablate compare predict rank serve check
.PHONY: help install tesseract detectron2 test test-integration test-detectron2 test-floors
.PHONY: lint docs bench soak check-host test-host bench-feed-host .links .typecheck
.NOTPARALLEL:

##@ Jobs

# A dataset's ablation takes minutes, so it waits for `make ablate`.
all: $(if $(call given,DATA)$(call given,RECIPE)$(call given,ARGS),,demo) features train $(if $(call given,DATA),,ablate) ## Run both demos, or with DATA, extract and train

demo: $(READY) ## Write sample memes to demo/, and compare some models on them
	@$(BIN)/memefuse demo demo >&2
	@$(BIN)/memefuse ablate demo/memes --recipe demo --folds 5 --out runs/sample$(MACHINE)

inspect: $(READY) ## Show how DATA is read, and any problems
	@$(BIN)/memefuse inspect $(call word_of,DATA) $(ARGS)

features: $(READY) $(OCR) ## Extract the features that the cache lacks
	@$(BIN)/memefuse features $(COMMON) $(call word_of,FEATURES,--features) $(ARGS)

transcribe: $(READY) $(OCR) ## Write DATA as a table, with OCR's texts to correct
	@$(BIN)/memefuse transcribe $(COMMON) $(call word_of,OUT,--out) $(ARGS)

train: $(READY) $(OCR) ## Train a model, and write it to runs/
	@$(BIN)/memefuse train $(COMMON)$(call word_of,HEAD, --head)$(call word_of,FUSION, --fusion) $(TRAINING) $(ARGS)

ablate: $(READY) $(OCR) ## Compare features, fusions and heads, and write a report
	@$(BIN)/memefuse ablate $(COMMON)$(call word_of,HEAD, --heads)$(call word_of,FUSION, --fusions) $(TRAINING) $(ARGS)

compare: $(READY) $(OCR) ## Compare the models in RUNS="OLD NEW" on the memes of DATA that none learned from
	@$(BIN)/memefuse compare $(foreach run,$(call given,RUNS),$(call quoted,$(run)))$(COMMON)$(call word_of,HEAD, --head) $(call word_of,OUT,--out) $(ARGS)

predict: $(READY) $(OCR) ## Score DATA with the model in RUN
	@$(BIN)/memefuse predict $(call word_of,RUN) $(COMMON)$(call word_of,HEAD, --head) $(call word_of,OUT,--out) $(ARGS)

rank: $(READY) $(OCR) ## Rank DATA for review, with no labels
	@$(BIN)/memefuse rank $(COMMON) $(call word_of,OUT,--out) $(ARGS)

serve: $(WITH)serve $(TRIED_TESSERACT) ## Score uploads over HTTP, with the model in RUN
	@exec $(BIN)/memefuse serve $(call word_of,RUN)$(call word_of,RECIPE, --recipe)$(call word_of,DETECTOR, --detector)$(MACHINE)$(call word_of,HEAD, --head)$(call word_of,DATA, --known) $(ARGS)

check: $(READY) ## Check that this machine and its GPU run the models correctly
	@$(BIN)/memefuse check $(call word_of,DEVICE,--device) $(ARGS)

##@ Set-up

help: ## Show this list
	@awk -F ':.*## ' '/^##@/ { print "\n" substr($$0, 5) } NF == 2 && /^[a-z]/ { printf "  %-18s%s\n", $$1, $$2 }' $(MAKEFILE_LIST)
	@printf '\n%s\n' Variables
	@printf '  %s\n' 'DATA RUN RUNS OUT RECIPE FEATURES HEAD FUSION FOLDS DETECTOR CACHE DEVICE, and ARGS for other flags:' \
		'make train DATA=path/to/memes HEAD=lightgbm FOLDS=5 ARGS="--hateful remove"'
	@printf '\n%s\n' 'Benchmarks, as in: make bench NAME=rank DATA=path/to/datasets'
	@echo $(BENCHMARKS) | fold -s -w 96 | sed 's/^/  /'

install: PIP_COMPILE = 1
install: $(WITH)ray $(WITH)serve $(TRIED_TESSERACT) ## Install all that .venv/bin/memefuse can use. Other targets install what they need

$(INSTALLED): pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "memefuse needs Python 3.11 or newer: make PYTHON=python3.11")'
	@echo "[1/3] Making the environment $(VENV)" >&2
	@test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	@echo "[2/3] Installing PyTorch" >&2
	@if test -n '$(TORCH_INDEX)'; then \
		$(FROM_TORCH_INDEX_ONLY) $(BIN)/pip install --retries 1 --timeout 20 torch torchvision >&2 && exit; \
		echo "$(TORCH_INDEX) could not be used, so PyTorch comes from PyPI, with CUDA's libraries." >&2; \
	fi; $(BIN)/pip install torch torchvision >&2
	@echo "[3/3] Installing memefuse and its other libraries" >&2
	@$(BIN)/pip install --editable '.[int8,lmdb,sentences]' >&2
	@touch $@

$(WITH)%: $(INSTALLED)
	@echo "Installing the extra '$*' into $(VENV)" >&2
	@$(BIN)/pip install --quiet --editable '.[$*]' >&2
	@touch $@

# detectron2 is not on PyPI, and conda-forge's build needs conda-forge's torch.
detectron2: ## Install detectron2 in an environment of its own, with micromamba
	@test -n '$(HAS_DETECTRON2)' || $(CONDA) create -y -q -p ./$(DETECTRON2) -c conda-forge \
		--override-channels python=3.12 pip 'detectron2=0.6=$(BUILD)*' 'pytorch=*=$(BUILD)*' >&2
	@$(MAKE) --no-print-directory --silent $(DETECTRON2)/.installed VENV=$(DETECTRON2)

tesseract: $(READY) ## Install Tesseract, to read Bengali. The first job on your DATA tries this too
	@$(GET_TESSERACT) from_homebrew
	@echo "Tesseract is ready, so Bengali is read from pictures." >&2

# One try, and the job goes on without it. Homebrew installs outside the clone, so it must be asked for.
$(TRIED_TESSERACT): | $(INSTALLED)
	@$(GET_TESSERACT) || true
	@touch $@

##@ Development

# The tiny models gain nothing from a second thread, so two processes take half the time.
PYTEST = OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist worksteal
INTEGRATION := weights or browser or ray or slow

test: $(WITH)test ## Run the tests on tiny models, which download nothing
	$(PYTEST) -m 'not ($(INTEGRATION))' $(ARGS)

test-integration: $(WITH)dev ## Run the slow tests, and those on released weights, in a browser and on Ray
	$(PYTEST) -m '$(INTEGRATION)' $(ARGS)

test-detectron2: detectron2 ## Run the tests against detectron2
	@$(MAKE) --no-print-directory --silent $(DETECTRON2)/.with-test VENV=$(DETECTRON2)
	REQUIRE_DETECTRON2=1 $(DETECTRON2)/bin/pytest tests/features/test_detectron2.py $(ARGS)

# Each library is pinned to its floor, so floors that cannot go together fail to install.
FLOORS := .venv-floors
# These tests rely on a newer torch's random weights, or on filelock leaving its file untouched.
# The stand-in device of test_placement.py needs a newer torch too.
NEED_NEWER := shuffled_labels_every or remembering_themes or model_writes_nothing
test-floors: BIN := $(FLOORS)/bin
test-floors: ## Run the tests on the oldest libraries that pyproject.toml allows
	$(PYTHON) -m venv --clear $(FLOORS)
	$(BIN)/pip install --quiet uv
	$(BIN)/uv pip compile --quiet --python $(FLOORS) --resolution lowest-direct --no-deps pyproject.toml \
		--extra int8 --extra lmdb --extra ray --extra sentences --extra serve --output-file $(FLOORS)/floors.txt
	$(BIN)/uv pip install --python $(FLOORS) --constraints $(FLOORS)/floors.txt --editable '.[ray,test]' schemathesis
	$(PYTEST) -m 'not (weights or browser)' --ignore tests/features/test_placement.py -k 'not ($(NEED_NEWER))' $(ARGS)

lint: $(WITH)dev .typecheck ## Run ruff and mypy
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	MYPYPATH=.typecheck $(BIN)/mypy -p memefuse
	MYPYPATH=.typecheck $(BIN)/mypy benchmarks

docs: $(WITH)docs ## Build the manual in site/. A broken link is an error
	@$(BIN)/sphinx-build --quiet --fresh-env --fail-on-warning --conf-dir docs . site
	@echo "Open site/index.html" >&2

# Two benchmarks share benchmarks/papers.py. The others have the script of their name.
PAPERS := text visualbert
BENCHMARKS = $(sort $(PAPERS) $(filter-out papers soak%,$(basename $(notdir $(shell grep -l __main__ benchmarks/*.py)))))
BENCHMARK = $(or $(call given,NAME),speed)

bench: $(WITH)dev ## Run the benchmark NAME, by default speed
	$(if $(filter $(BENCHMARK),$(BENCHMARKS)),,$(error There is no benchmark '$(BENCHMARK)'. NAME is one of: $(BENCHMARKS)))
	@$(BIN)/python benchmarks/$(if $(filter $(BENCHMARK),$(PAPERS)),papers.py $(BENCHMARK),$(BENCHMARK).py) $(call word_of,DATA) $(ARGS)

soak: $(WITH)dev ## Kill commands that write the cache or a run at random, and check what is left
	@$(BIN)/python benchmarks/soak.py $(ARGS)
	@$(BIN)/python benchmarks/soak_runs.py $(ARGS)
	@$(BIN)/python benchmarks/soak_commands.py $(ARGS)

##@ On an offline machine, with the packages that its PYTHON already has

# The four folders as one package, for what cannot use the mapping in pyproject.toml.
.links .typecheck:
	@mkdir -p $@/memefuse && touch $@/memefuse/__init__.py
	@for name in $(PACKAGES); do ln -sfn ../../$$name $@/memefuse/$$name; done

HOST_PYTHON = PYTHONPATH="$$PWD/.links$${PYTHONPATH:+:$$PYTHONPATH}" $(PYTHON)
MAIN := -c 'from memefuse.pipeline.cli import main; main()'

check-host: .links ## Run memefuse check
	@$(HOST_PYTHON) $(MAIN) check $(call word_of,DEVICE,--device) $(ARGS)

test-host: .links ## Run the CUDA tests
	@$(HOST_PYTHON) -m pytest tests/features/test_cuda.py $(ARGS)

bench-feed-host: .links ## Time the decoding of pictures
	@$(HOST_PYTHON) benchmarks/feed.py $(call word_of,DATA) $(ARGS)
