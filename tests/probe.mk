# The probe guest and the floor, for `vmm bench probe`, where this architecture has them.
PROBE := tests/guests/probe
PROBE_SOURCES := $(wildcard $(PROBE)/*.c $(PROBE)/$(ARCH)/*.[cS]) \
	$(addprefix vmm/base/,buf.c fields.c frame.c)
PROBE_OBJECTS := $(patsubst %,$(BUILD)/obj/probe/%.o,$(filter-out %/floor.c,$(PROBE_SOURCES)))
FREESTANDING := -O2 -ffreestanding -fno-pie -fno-stack-protector -U_FORTIFY_SOURCE \
	-fno-tree-loop-distribute-patterns -mgeneral-regs-only -ffunction-sections

ifneq ($(wildcard $(PROBE)/$(ARCH)),)
PROGRAMS += $(BUILD)/lib/vmm/probe $(BUILD)/lib/vmm/probe-floor
endif

$(BUILD)/obj/probe/%.o: % | $(TOOLCHAIN)
	@mkdir -p $(@D)
	$(CC) $(LANGUAGE) $(WARNINGS) $(FREESTANDING) -MMD -MP -c $< -o $@

$(BUILD)/obj/probe/probe.ld: $(PROBE)/probe.lds tools/bench/probe_layout.h | $(TOOLCHAIN)
	@mkdir -p $(@D)
	$(CC) -I. -E -P -x c $< -o $@

$(BUILD)/lib/vmm/probe: $(BUILD)/obj/probe/probe.ld $(PROBE_OBJECTS)
	@mkdir -p $(@D)
	$(LD) --gc-sections --no-warn-rwx-segments -T $^ -o $@

$(BUILD)/lib/vmm/probe-floor: $(call objects,$(PROBE)/$(ARCH)/floor.c)
	@mkdir -p $(@D)
	$(CC) -static-pie $(LINK) $(LDFLAGS) $^ -o $@
