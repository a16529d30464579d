PROGRAMS += $(BUILD)/bin/vmm-bench $(BUILD)/lib/vmm/bench-guest

$(BUILD)/bin/vmm-bench: $(call objects,$(wildcard tools/bench/*.c)) $(LIBRARY) \
		| $(BUILD)/lib/vmm/bench-guest
	@mkdir -p $(@D)
	$(CC) -static-pie $(LINK) $(LDFLAGS) $^ -lhttp_parser $(LIBS) -lm -o $@

$(BUILD)/lib/vmm/bench-guest: $(call objects,tools/bench/guest/main.c)
	@mkdir -p $(@D)
	$(CC) -static -no-pie $(LINK) $(LDFLAGS) -s $^ -o $@

.PHONY: bench
bench: ## Measure everything, into bench.json and bench.svg in the build folder
	@tools/setup/install-packages build image $(if $(CROSS_COMPILE),cross) \
		$(if $(KERNEL_SOURCE),,kernel)
	+@$(MAKE) --no-print-directory all kernel $(NATIVE_BUILD)/bin/vmm
	@tools/bench/run $(BUILD) $(BENCH_OPTIONS)
