# The seccomp filters are compiled here, so that vmm needs no libseccomp and no time to make them.
# make-filters runs on this machine, whatever ARCH is.
$(BUILD)/obj/host/%.o: %.c
	@mkdir -p $(@D)
	$(HOST_CC) $(LANGUAGE) $(WARNINGS) -O1 -ffunction-sections -MMD -MP -c $< -o $@

# A request's number holds the size of its structure, so these need the target's headers. Both
# architectures lay a given structure out alike.
$(BUILD)/obj/host/ioctls.i: vmm/kvm/$(ARCH)/ioctls.c | $(TOOLCHAIN)
	@mkdir -p $(@D)
	$(CC) $(LANGUAGE) -MMD -MP -MT $@ -E $< -o $@

$(BUILD)/gen/make-filters: $(BUILD)/obj/host/ioctls.i \
		$(patsubst %.c,$(BUILD)/obj/host/%.o,$(wildcard tools/seccomp/*.c) vmm/base/err.c)
	@mkdir -p $(@D)
	$(HOST_CC) $(LINK) $^ -lseccomp -o $@

$(FILTERS): $(BUILD)/gen/make-filters
	$< $(firstword $(subst -, ,$(TRIPLET))) >$@
