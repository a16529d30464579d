# `make test` and `make soak`, and what tests/run needs built.

GUESTS := $(BUILD)/guests
GUEST_PROGRAMS := $(addprefix $(GUESTS)/,$(basename $(notdir \
	$(wildcard tests/guests/*.c tests/guests/$(ARCH)/*.c))))
# This machine's own programs make the images of a cross build too.
IMPORTERS := $(addprefix $(NATIVE_BUILD)/,bin/vmm-image guests/warm-image)

.PHONY: test soak test-packages e2e-inputs short-inputs sdks

test: test-packages ## Build, and run every test
	+@BUILD=$(NATIVE_BUILD) tests/run --arch $(ARCH)

soak: test-packages ## The same with full repeat counts; takes hours in the lab
	+@BUILD=$(NATIVE_BUILD) VMM_SOAK=1 tests/run --arch $(ARCH)

test-packages:
	@tools/setup/install-packages build cross lab image test $(if $(KERNEL_SOURCE),,kernel)

short-inputs: all kernel-stock $(GUESTS)/store.stamp
e2e-inputs: short-inputs kernel $(GUESTS)/devel.stamp $(if $(CROSS_COMPILE),,sdks)

sdks:
	@tools/setup/sdk-path python >/dev/null && tools/setup/sdk-path node >/dev/null

define build_guest_program
@mkdir -p $(@D)
$(CC) $(LANGUAGE) $(WARNINGS) -O2 -static -s $< -o $@
endef

$(GUESTS)/%: tests/guests/%.c | $(TOOLCHAIN)
	$(build_guest_program)

$(GUESTS)/%: tests/guests/$(ARCH)/%.c | $(TOOLCHAIN)
	$(build_guest_program)

$(GUESTS)/warm-image: $(call objects,tests/tools/warm_image.c) $(LIBRARY)
	@mkdir -p $(@D)
	$(CC) $(LINK) $(LDFLAGS) $^ $(LIBS) -o $@

ifneq ($(CROSS_COMPILE),)
$(IMPORTERS) $(NATIVE_BUILD)/bin/vmm &: native-programs
	+@$(NATIVE_MAKE) $(IMPORTERS)
endif

$(GUESTS)/store.stamp: tests/guests/make-images tools/setup/python-root $(GUEST_PROGRAMS) \
		$(IMPORTERS) | $(NATIVE_BUILD)/bin/vmm
	tests/guests/make-images small $(NATIVE_BUILD) $(BUILD)
	@touch $@

$(GUESTS)/devel.stamp: $(GUESTS)/store.stamp $(INTERPRETER_FILES)
	tests/guests/make-images devel $(NATIVE_BUILD) $(BUILD)
	@touch $@
