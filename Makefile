PYTHON ?= python3
IN_TOOLS = $(PYTHON) -m scripts.tools
# tests/conftest.py says which tests share a process.
IN_TWO = --numprocesses=2 --dist=loadgroup

.PHONY: help demo demo-down up down setup images base install test test-fast test-guest lint bench soak fuzz example example-regression example-speed example-circles example-rewrite example-night example-private shell lock commands dashboard

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  %-19s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

demo: ## Run a signed job on a stack of its own, with a throwaway key
	@$(PYTHON) -m scripts.demo

demo-down: ## Remove the demo's stack and its data
	@$(PYTHON) -m scripts.demo --down

up: ## Start or upgrade your appliance; KEY=~/.ssh/id_ed25519.pub adds a signer, and YES=1 asks nothing
	@$(PYTHON) -m scripts.up $(if $(KEY),--signer "$(KEY)") $(if $(filter 1,$(YES)),--yes)

down: ## Stop your appliance once its running jobs end, and keep its data
	@$(PYTHON) -m scripts.up --down

setup: ## Build the images and write .env, for a host that has no image registry
	@$(PYTHON) -m scripts.prepare

images: ## Build the worker, gateway and Python job images, or those named in ARGS
	@$(PYTHON) -m scripts.images $(ARGS)

base: ## Pull or bootstrap the base image
	@$(PYTHON) -m scripts.images base

install: ## Install the `appliance` command in .venv, with locked dependencies
	@$(PYTHON) -m scripts.install

test: ## Run all the tests in two processes; ARGS goes to pytest, and SERIAL=1 uses one
	@$(IN_TOOLS) pytest $(if $(SERIAL),,$(IN_TWO)) $(ARGS)

test-fast: ## Run the quick tests that need no engine, the main job and the refusals
	@$(IN_TOOLS) pytest -m "smoke or not (engine or lengthy)" $(IN_TWO) $(ARGS)

test-guest: ## Run the sandbox's tests, the main job and a rebuild on a current Docker, in QEMU
	@$(PYTHON) -m scripts.guest $(ARGS)

lint: ## Run ruff and mypy
	@$(IN_TOOLS) sh -c 'ruff check && ruff format --check && mypy'

bench: ## Run the benchmarks
	@$(IN_TOOLS) python -m benchmarks $(ARGS)

soak: ## Run jobs and a climb under random kills and faults
	@$(IN_TOOLS) python -m benchmarks.soak $(ARGS)

fuzz: ## Fuzz the parsers (x86-64 only)
	@$(IN_TOOLS) python -m fuzz $(ARGS)

example: ## Run the climb on handwritten digits, and write digits.html
	@$(IN_TOOLS) python examples/digits/run.py --report digits.html $(ARGS)

example-regression: ## Confirm a real change to a noisy regression, and not a lucky seed
	@$(IN_TOOLS) python examples/regression/run.py $(ARGS)

example-speed: ## Confirm that a function is faster and still correct, and write speed.html
	@$(IN_TOOLS) python examples/speed/run.py $(ARGS)

example-circles: ## Verify a packing of 26 circles, and write circles.html
	@$(IN_TOOLS) python examples/circles/run.py $(ARGS)

example-rewrite: ## Show OpenEvolve a program that rewrites its score, and write rewrite.html
	@$(IN_TOOLS) python examples/rewrite/run.py $(ARGS)

example-night: ## Run an agent's pandas analysis over MCP on one signature
	@$(IN_TOOLS) python examples/night/run.py --plot night.png $(ARGS)

example-private: ## Run an agent's analysis on data that it may not see, and release one table
	@$(IN_TOOLS) python examples/private/run.py $(ARGS)

shell: ## Open a root shell with all the tools
	@$(IN_TOOLS) bash

commands: ## Rebuild the command reference
	@$(IN_TOOLS) sh -c 'python scripts/build_commands.py >docs/commands.md'

dashboard: ## Rebuild the Grafana dashboard
	@$(IN_TOOLS) sh -c 'python scripts/build_dashboard.py >config/grafana/dashboards/verdicts.json'

lock: ## Rewrite requirements/ from pyproject.toml; needs uv
	scripts/lock.sh $(ARGS)
