.PHONY: demo help

demo: ## Install what is missing, build, and run Python in a microVM, twice
	@tools/setup/demo $(BUILD)

help: ## List these targets
	@sed -n 's/^\([a-z-]*\):.* ## /\1\t/p' $(filter-out %.d,$(MAKEFILE_LIST)) | sort | expand -t 14

kernel: ## Build the lean guest kernel, which vmm then prefers
kernel-stock: ## Fetch Debian's prebuilt guest kernel
