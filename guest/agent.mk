# Not position-independent: relocation would dirty pages, and every clone would fault on them.
$(BUILD)/agent/init: guest/layout.ld $(call objects,guest/main.c) $(LIBRARY)
	@mkdir -p $(@D)
	$(CC) -static -no-pie $(LINK) $(LDFLAGS) -Wl,--build-id=none -s -T $^ -o $@

# The archive's modification time keys cached boots, so it changes only when its bytes do.
$(BUILD)/agent/packed: $(BUILD)/agent/init guest/pack-init \
		$(if $(wildcard $(BUILD)/lib/vmm/agent.cpio),,agent-missing)
	@mkdir -p $(BUILD)/lib/vmm
	guest/pack-init $< >$@.cpio
	@cmp -s $@.cpio $(BUILD)/lib/vmm/agent.cpio || mv $@.cpio $(BUILD)/lib/vmm/agent.cpio
	@touch $@

$(BUILD)/lib/vmm/agent.cpio: $(BUILD)/agent/packed ;

.PHONY: agent-missing
agent-missing:
