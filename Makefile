# Each target sets up its own virtual environment: a machine needs only Python 3.14 or later, and make.

# That of .python-version comes first, since the fast image resizer has no build for a later one yet.
PYTHON ?= $(shell for python in python$$(cat .python-version) python3; do \
	$$python -c 'import sys; sys.exit(sys.version_info < (3, 14))' 2>/dev/null && echo $$python && break; done)
VENV ?= .venv
GPU_VENV ?= .venv-gpu
# The training image's own Python, which has its torch and CUDA. It may be as old as 3.12.
GPU_PYTHON ?= python3
INSTALL = -m pip install --quiet --disable-pip-version-check

# Through the environment, so that a path with spaces or quotes stays whole.
export DATA
# The tests start hundreds of processes, each of which would compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: help demo test test-dependencies stubs test-gpu bench bench-gpu chaos

help: ## List these targets. ARGS="..." passes arguments on.
	@sed -n 's/^\([a-z-]*\):.*## /make \1	/p' Makefile | expand -t 24

demo: $(VENV)/.installed-all ## Train a small model from two ranks; with DATA=path, stream your own data.
	@$(VENV)/bin/python -m shardfeed_services demo $${DATA:+"$$DATA"} $(ARGS)

test: $(VENV)/.installed-test ## Lint, check types and layers, and run the tests.
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports --no-cache
	PATH="$(abspath $(VENV))/bin:$$PATH" $(VENV)/bin/python -m pytest -n 3 --dist worksteal $(ARGS)

test-dependencies: $(VENV)/.installed-test ## Resolve wheels for each platform; run the main job at the lowest versions.
	PATH="$(abspath $(VENV))/bin:$$PATH" PYTHON="$(PYTHON)" scripts/dependencies $(ARGS)

stubs: ## Regenerate the gRPC stubs from proto/.
	PYTHON="$(PYTHON)" scripts/stubs

chaos: $(VENV)/.installed-test ## Run ten minutes of seeded random faults.
	$(VENV)/bin/python -m tests.chaos $(ARGS)

bench: $(VENV)/.installed-all ## Time Shardfeed beside its peers.
	$(VENV)/bin/python $(INSTALL) --requirement benchmarks/requirements.txt
	$(VENV)/bin/python -m benchmarks $(ARGS)

test-gpu: $(GPU_VENV)/.installed ## Run the tests that need a GPU.
	$(GPU_VENV)/bin/python -m pytest tests/gpu $(ARGS)

bench-gpu: $(GPU_VENV)/.installed ## Time delivery to a GPU.
	$(GPU_VENV)/bin/python $(INSTALL) psutil scikit-image
	$(GPU_VENV)/bin/python -m benchmarks.gpu $(ARGS)

$(GPU_VENV)/bin/pip:
	$(GPU_PYTHON) -m venv $(GPU_VENV)

$(VENV)/bin/pip:
	$(if $(PYTHON),,$(error Python 3.14 or later was not found; name one with PYTHON=path))
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed-%: pyproject.toml | $(VENV)/bin/pip
	@echo "Installing Shardfeed into $(VENV) ..."
	@$(VENV)/bin/python $(INSTALL) --editable '.[$*]'
	@touch $@

# This one also sees the training image's packages, so that torch and CUDA are not downloaded again.
$(GPU_VENV)/.installed: pyproject.toml | $(GPU_VENV)/bin/pip
	$(GPU_PYTHON) -c 'import site; print(site.getusersitepackages(), *site.getsitepackages(), sep="\n")' \
		> "$$(echo $(GPU_VENV)/lib/*/site-packages)/image.pth"
	$(GPU_VENV)/bin/python $(INSTALL) --ignore-requires-python --editable . pytest pytest-timeout hypothesis
	$(GPU_VENV)/bin/python -c 'import cupy' 2>/dev/null || $(GPU_VENV)/bin/python $(INSTALL) \
		--ignore-requires-python --editable \
		".[cuda$$($(GPU_PYTHON) -c 'import torch; print((torch.version.cuda or "12")[:2])' 2>/dev/null || echo 12)]"
	@touch $@
