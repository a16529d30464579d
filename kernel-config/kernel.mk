# The guest kernels; see docs/kernels.md. The scripts keep their own cache, so these always run.

BUILD ?= build

export KERNEL KERNEL_MODULES KERNEL_SOURCE KERNEL_FRAGMENTS KERNEL_OBJECTS

.PHONY: kernel kernel-containers kernel-stock

kernel:
	@kernel-config/build-lean $(BUILD)/lib/vmm

kernel-containers: ## Build a guest kernel that can run containers, for --kernel
	@kernel-config/build-lean $(BUILD)/lib/vmm containers

kernel-stock:
	@kernel-config/fetch-stock $(BUILD)/lib/vmm
