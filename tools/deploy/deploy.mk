# `make container`; see docs/kubernetes.md.

CONTAINER_BUILD ?= buildah build
CONTAINER_TAG ?= vmm:$(VERSION)
CONTAINER_BASE ?= docker.io/library/debian:$(shell . /etc/os-release && echo $$VERSION_CODENAME)-slim
DEBIAN_ARCH = $(ARCH:x86_64=amd64)

INSTALL_FILES += $(foreach file,$(wildcard tools/deploy/kubernetes/*/*.yaml), \
	$(file):$(file:tools/deploy/%=share/vmm/%))

.PHONY: container
container: deb ## Build the container image CONTAINER_TAG, with CONTAINER_BUILD
	@mkdir -p $(BUILD)/container
	@cp $(BUILD)/vmm-sandbox_$(DEB_VERSION)_$(DEBIAN_ARCH).deb $(BUILD)/container/vmm-sandbox.deb
	@install -m 755 tools/deploy/vmm-pod $(BUILD)/container
	@$(CONTAINER_BUILD) --platform linux/$(DEBIAN_ARCH) --build-arg 'BASE=$(CONTAINER_BASE)' \
		--tag '$(CONTAINER_TAG)' --file tools/deploy/Containerfile $(BUILD)/container
