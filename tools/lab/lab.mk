# Installs the lab: `vmm lab` runs bin/vmm-lab, which finds the rest in ../lib/vmm/lab.

BUILD ?= build

LAB_FILES := $(addprefix $(BUILD)/lib/vmm/lab/,init run-job machines.sh scratch.sh userland.sh \
	common.sh debian-kernel.sh debian-root.sh install-packages)

PROGRAMS += $(BUILD)/bin/vmm-lab $(LAB_FILES)

$(BUILD)/bin/vmm-lab: tools/lab/vmm-lab | $(LAB_FILES)
	@install -D $< $@

$(BUILD)/lib/vmm/lab/%: tools/lab/%
	@install -D -m $$(stat -c %a $<) $< $@

$(BUILD)/lib/vmm/lab/%: tools/setup/%
	@install -D -m $$(stat -c %a $<) $< $@
