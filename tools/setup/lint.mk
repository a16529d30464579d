# `make -j2 lint`. clang-tidy is slow, so each file's clean result is cached.

SOURCE_FOLDERS := vmm devices guest snapshot tests tools kernel-config .ci
sources = $(shell find $(SOURCE_FOLDERS) -type f -name '$(1)')
scripts = $(shell grep -rlIE -m1 '^$(1)' $(SOURCE_FOLDERS))
HASH := \#
SHELL_SCRIPTS = $(call scripts,$(HASH)(!/bin/.*sh| shellcheck shell=.*)$$)
PYTHON_PROGRAMS = $(call scripts,$(HASH)!/usr/bin/(env )?python3)
TIDY_TARGETS := $(addprefix tidy/,$(call sources,*.c))
WITH_LINTERS = PATH="$$(tools/setup/lint-path):$$PATH"

.PHONY: lint format lint-packages lint-format lint-shell lint-python lint-layout $(TIDY_TARGETS)

lint: lint-format lint-shell lint-python lint-layout $(TIDY_TARGETS) ## Check format, style and layout

lint-format lint-shell lint-python lint-layout $(TIDY_TARGETS) format: lint-packages

lint-packages:
	@tools/setup/install-packages build cross lint

lint-format:
	@clang-format --dry-run --Werror $(call sources,*.[ch])

lint-shell:
	@shellcheck -x $(SHELL_SCRIPTS)

lint-python:
	@$(WITH_LINTERS) ruff check -q . $(PYTHON_PROGRAMS)
	@$(WITH_LINTERS) ruff format -q --diff . $(PYTHON_PROGRAMS)
	@$(WITH_LINTERS) mypy --no-error-summary $(PYTHON_PROGRAMS) $(filter-out tests/%,$(call sources,*.py))

lint-layout:
	@tools/setup/check-layout

$(TIDY_TARGETS): tidy/%:
	@tools/setup/tidy $* $(LANGUAGE)

format: ## Format the C and Python sources
	@clang-format -i $(call sources,*.[ch])
	@$(WITH_LINTERS) ruff format -q . $(PYTHON_PROGRAMS)
