# The seccomp filters are compiled here, so that vmm needs no libseccomp and no time to make them.
$(BUILD)/gen/make-filters: $(call objects,$(wildcard tools/seccomp/*.c) vmm/base/err.c \
	vmm/kvm/$(ARCH)/ioctls.c)
	@mkdir -p $(@D)
	$(CC) $(LINK) $(LDFLAGS) $^ -lseccomp -o $@

$(FILTERS): $(BUILD)/gen/make-filters
	$< >$@
