/* Model-specific registers. KVM stops at the first one that it refuses, so counts are checked. */
#pragma once

#include "vmm/kvm/vm.h"

#define MSR_TSC 0x10
#define MSR_MISC_ENABLE 0x1a0
#define MSR_MTRR_DEFAULT_TYPE 0x2ff
#define MSR_TSC_DEADLINE 0x6e0

#define MAX_MSRS 255 /* KVM's limit for one call */

struct msr_range {
	uint32_t first, last;
};

bool msr_is_in(uint32_t index, const struct msr_range *ranges, size_t count);

/* The registers that a snapshot of this machine holds, in the order that they are restored. */
struct msr_list {
	uint32_t count;
	uint32_t index[MAX_MSRS];
};

/* Finds which ones this host can both read and write back, on a vCPU that has not run. */
MUST_CHECK int msr_list_probe(struct msr_list *list, struct vcpu *vcpu, struct err *err);

MUST_CHECK int msr_read(struct vcpu *vcpu, uint32_t index, uint64_t *value, struct err *err);
MUST_CHECK int msr_write(struct vcpu *vcpu, uint32_t index, uint64_t value, struct err *err);

/* Twelve bytes a register: u32 index, u64 value. Loading also sets `list` to what it loaded. */
MUST_CHECK int msrs_save(const struct msr_list *list, struct vcpu *vcpu, struct buf *out,
			 struct err *err);
MUST_CHECK int msrs_load(struct msr_list *list, struct vcpu *vcpu, struct slice saved, uint64_t tsc,
			 struct err *err);
