/* What the files of this folder share. */
#pragma once

#include "vmm/kvm/arch.h"
#include "vmm/kvm/x86_64/baseline.h"
#include "vmm/kvm/x86_64/ioapic.h"
#include "vmm/kvm/x86_64/msr.h"

struct arch_vm {
	struct cpu_model model;
	enum cpu_baseline baseline;
	uint32_t tsc_khz; /* as the guest believes it to be */
	struct msr_list msrs;
	struct ioapic ioapic;
};

/* The fields of a saved VM. */
enum {
	VM_STATE_CPUID = 1,
	VM_STATE_TSC_KHZ = 2,
	VM_STATE_TSC = 3,
	VM_STATE_CLOCK_NS = 4,
	VM_STATE_IOAPIC = 5,
	VM_STATE_VCPU = 6,     /* one for each, in order */
	VM_STATE_BASELINE = 7, /* only a named one */
};

/* One vCPU, but for its TSC. `tsc` is the value that the TSC has been set to. */
MUST_CHECK int vcpu_save(struct vcpu *vcpu, struct buf *out, struct err *err);
MUST_CHECK int vcpu_load(struct vcpu *vcpu, struct slice saved, uint64_t tsc, struct err *err);
/* The tag, in a vCPU's record, of how far its TSC is from the first vCPU's. */
#define VCPU_STATE_TSC_SKEW 1

/* Writes the ACPI tables at ACPI_TABLES, starting with the root pointer. */
MUST_CHECK int acpi_write_tables(struct ram *ram, unsigned cpus, uint32_t slots);
