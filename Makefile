CONFIG ?= paper/gmm
ARGS ?=
PYTHON ?= python3
BIN := .venv/bin
COMPOSE := docker compose -f docker/compose.yaml
OFFLINE := WANDB_MODE=offline WANDB_ERROR_REPORTING=false

.PHONY: help install train test test-slow lint docs docker-build docker-train

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "%-14s%s\n", $$1, $$2}' Makefile

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	@touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install --quiet --editable '.[bench,dashboard,databases,dev,images]'
	@touch $@

install: .venv/installed ## Install into .venv

train: .venv/installed ## Fit CONFIG (paper/gmm), with further ARGS
	$(BIN)/ddde fit -c $(CONFIG) $(ARGS)

test: .venv/installed-dev ## Run the tests
	$(OFFLINE) $(BIN)/pytest -n 2 --dist worksteal $(ARGS)

test-slow: .venv/installed-dev ## Run the interruption, packaging and backbone tests
	$(OFFLINE) $(BIN)/pytest -m slow $(ARGS)

lint: .venv/installed-dev ## Run ruff, mypy and import-linter
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/installed ## Rewrite the command reference
	COLUMNS=110 $(BIN)/python -m ddde.cli.reference > docs/commands.md

docker-build: ## Build the image
	$(COMPOSE) build

docker-train: ## Fit CONFIG in the image, on the host's GPUs
	DDDE_USER=$$(id -u):$$(id -g) $(COMPOSE) run --rm ddde fit -c $(CONFIG) $(ARGS)
