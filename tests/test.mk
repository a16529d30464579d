# `make test` and `make soak`, and what tests/run needs built.

GUESTS := $(BUILD)/guests
GUEST_PROGRAMS := $(patsubst tests/guests/%.c,$(GUESTS)/%,$(wildcard tests/guests/*.c))

.PHONY: test soak test-packages e2e-inputs sdks

test: test-packages ## Build, and run every test
	+@BUILD=$(BUILD) tests/run

soak: test-packages ## The same with full repeat counts; takes hours in the lab
	+@BUILD=$(BUILD) VMM_SOAK=1 tests/run

test-packages:
	@tools/setup/install-packages build lab image test $(if $(KERNEL_SOURCE),,kernel)

e2e-inputs: all kernel kernel-stock $(GUESTS)/store.stamp sdks

sdks:
	@tools/setup/sdk-path python >/dev/null && tools/setup/sdk-path node >/dev/null

$(GUESTS)/%: tests/guests/%.c
	@mkdir -p $(@D)
	$(CC) $(LANGUAGE) $(WARNINGS) -O2 -static -s $< -o $@

$(GUESTS)/warm-image: $(call objects,tests/tools/warm_image.c) $(LIBRARY)
	@mkdir -p $(@D)
	$(CC) $(LINK) $(LDFLAGS) $^ $(LIBS) -o $@

$(GUESTS)/store.stamp: $(GUESTS)/warm-image $(INTERPRETER_FILES)
$(GUESTS)/store.stamp: tests/guests/make-images tools/setup/python-root $(GUEST_PROGRAMS) \
		$(BUILD)/bin/vmm-image | $(BUILD)/bin/vmm
	tests/guests/make-images $(BUILD)/bin/vmm $(GUESTS)
	@touch $@
