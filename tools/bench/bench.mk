PROGRAMS += $(BUILD)/bin/vmm-bench

$(BUILD)/bin/vmm-bench: $(call objects,$(wildcard tools/bench/*.c)) $(LIBRARY)
	@mkdir -p $(@D)
	$(CC) -static-pie $(LINK) $(LDFLAGS) $^ $(LIBS) -o $@
