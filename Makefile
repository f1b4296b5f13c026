# Each target sets up what it needs, from locks/, into a virtual environment of its own.
PYTHON ?= python3
HAS_GPU := $(shell nvidia-smi -L 2>/dev/null | grep -m1 -c GPU)
HAS_VLLM := $(shell command -v vllm)

RUNNER ?= $(if $(filter 1,$(HAS_GPU)),quick,cpu)
STAMP := $(shell date +%Y%m%d-%H%M%S)
LATEST = $(patsubst %/,%,$(firstword $(shell ls -dt runs/*/ 2>/dev/null)))
# A vLLM that is already installed serves from its own environment.
ENV := $(if $(filter 1,$(HAS_GPU)),$(if $(HAS_VLLM),cpu,gpu),cpu)
ATTNSWEEP := .venv-$(ENV)/bin/attnsweep
DEV := .venv-dev/bin
# Kernels are fetched only into our own environment.
PREBUILT := $(if $(filter gpu,$(ENV)),.venv-gpu/.prebuilt)

# Modules are compiled when first imported, which is quicker than compiling every one at install.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: bench test lint mutate golden figures publish gate report kernels prebuilt locks vllm-table
.PRECIOUS: .venv-%/.ready

# make bench [RUNNER=fp8-backends] [MODEL=...] [OUT=runs/mine] [ARGS='--budget 9m']
bench: .venv-$(ENV)/.ready $(if $(filter cpu,$(RUNNER)),,$(PREBUILT))
	$(ATTNSWEEP) run '$(RUNNER)' --out '$(or $(OUT),runs/$(basename $(notdir $(RUNNER)))-$(STAMP))' \
		$(if $(MODEL),--set 'model=$(MODEL)') $(ARGS)

test: .venv-dev/.ready
	$(DEV)/pytest -n 3 --dist worksteal $(ARGS)

lint: .venv-dev/.ready
	$(DEV)/ruff check .
	$(DEV)/ruff format --check .
	$(DEV)/mypy
	$(DEV)/lint-imports --no-cache

# After a change of wording or of statistics: the text that the tests hold reports against.
golden: .venv-dev/.ready
	rm -rf tests/data/golden
	ATTNSWEEP_WRITE_GOLDEN=1 $(DEV)/pytest -q -m golden

# The same for what is published: reports/, from its launches, and the docs' figures, from reports/.
figures: .venv-dev/.ready
	rm -rf reports/plots reports/*/plots
	$(DEV)/python scripts/pack.py reports
	$(DEV)/attnsweep history reports/llamacpp-history >/dev/null
	$(DEV)/attnsweep report reports >/dev/null
	$(DEV)/python scripts/figures.py
	$(DEV)/python scripts/cli_reference.py

# make publish [BUDGET=28m] [OUT=DIR] [ARGS=--dry-run]: the published runs, and the site. It resumes.
publish: .venv-$(ENV)/.ready $(PREBUILT)
	.venv-$(ENV)/bin/python scripts/publish.py $(if $(BUDGET),--budget '$(BUDGET)') $(if $(OUT),--out '$(OUT)') $(ARGS)

# Small faults in the code that decides verdicts, and the share that the tests notice. Results stay in
# mutants/, so a second run tries only what changed.
MUTMUT := .venv-mutate/bin/mutmut
mutate: .venv-mutate/.ready
	$(MUTMUT) run $(ARGS)
	@$(MUTMUT) results --all true | awk '$$NF == "killed" { killed++; next } { print } \
		END { printf "Killed %d of %d mutants: %.1f%%\n", killed, NR, 100 * killed / NR; exit killed < 0.9 * NR }'

# make gate BASELINE=DIR [CANDIDATE=DIR] [ARGS=...]. make turns every failure into exit code 2.
gate: .venv-$(ENV)/.ready $(if $(CANDIDATE),,$(if $(BASELINE),$(PREBUILT)))
	@test -n '$(BASELINE)' || { echo 'usage: make gate BASELINE=DIR [CANDIDATE=DIR]' >&2; exit 2; }
	$(ATTNSWEEP) gate '$(BASELINE)' $(if $(CANDIDATE),'$(CANDIDATE)') $(ARGS)

# make report [OUT=DIR]; by default, of the latest run.
report: .venv-$(ENV)/.ready
	$(ATTNSWEEP) report '$(or $(OUT),$(LATEST),reports)' $(ARGS)

# make kernels [OUT=DIR] [ARGS=--benchmark-compare]. With no GPU the suite skips, and says why.
KERNEL_ENV := .venv-$(if $(filter 1,$(HAS_GPU)),gpu,dev)
KERNEL_OUT := $(or $(OUT),runs/kernels-$(STAMP))
kernels: $(KERNEL_ENV)/.ready $(if $(filter 1,$(HAS_GPU)),.venv-gpu/.prebuilt)
	ATTNSWEEP_OUT='$(KERNEL_OUT)' PATH="$(CURDIR)/$(KERNEL_ENV)/bin:$$PATH" $(KERNEL_ENV)/bin/pytest \
		benchmarks/test_kernels.py -q -rs --benchmark-autosave --benchmark-columns=median,iqr $(ARGS)
	@if [ -f '$(KERNEL_OUT)/kernels.csv' ]; then $(KERNEL_ENV)/bin/attnsweep report '$(KERNEL_OUT)'; fi

# FlashInfer's prebuilt kernels. One try for each install, so that an offline host waits only once, and
# briefly, and so that no run finds other kernels when it resumes. `make prebuilt` tries again.
FETCH_KERNELS := .venv-gpu/bin/vllm download-kernels
.venv-gpu/.prebuilt: .venv-gpu/.ready
	PIP_RETRIES=1 PIP_DEFAULT_TIMEOUT=10 $(FETCH_KERNELS) || \
		echo "Going on without FlashInfer's prebuilt kernels. To try again: make prebuilt" >&2
	@touch $@

prebuilt: .venv-gpu/.ready
	$(FETCH_KERNELS)
	@touch .venv-gpu/.prebuilt

# make vllm-table [VLLM_PYTHON=PATH]: the flags and names that a release takes; by default, the locked one.
vllm-table: $(if $(VLLM_PYTHON),,.venv-gpu/.ready)
	$(or $(VLLM_PYTHON),.venv-gpu/bin/python) scripts/vllm_table.py

# Needs uv.
LOCK := uv pip compile pyproject.toml --quiet --universal --python-version 3.11 --no-header --no-annotate
locks:
	$(LOCK) --extra cpu -o locks/cpu.txt
	$(LOCK) --extra cpu --extra ray --extra dev -c locks/cpu.txt -o locks/dev.txt
	$(LOCK) --extra cpu --extra gpu -o locks/gpu.txt
	$(LOCK) --extra mutate -c locks/dev.txt -o locks/mutate.txt

.venv-%/.ready: locks/%.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "attnsweep needs Python 3.11 or later: set PYTHON")'
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --disable-pip-version-check --no-deps --no-compile -r $<
	$(@D)/bin/python -m pip install --quiet --disable-pip-version-check --no-deps -e .
	@touch $@
