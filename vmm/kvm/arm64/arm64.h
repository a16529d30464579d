/* What the files of this folder share. */
#pragma once

#include "vmm/kvm/arch.h"
#include "vmm/kvm/arm64/registers.h"

struct arch_vm {
	int gic_fd;
	struct buf model;        /* the registers that say what the CPU is, as they are stored */
	struct buf register_ids; /* KVM's list; empty until it is needed */
};

/* The fields of a saved VM. */
enum {
	VM_STATE_MODEL = 1,
	VM_STATE_COUNTER_HZ = 2,
	VM_STATE_COUNTERS = 3,
	VM_STATE_DISTRIBUTOR = 4,
	VM_STATE_VCPU = 5, /* one for each, in order */
};

/* The rate of the host's counter, which a guest shares: nothing can scale it. */
uint64_t counter_hz(void);

/* scrub.c: what only the guest's side can undo after a rollback. It clobbers the vCPUs' state. */
MUST_CHECK int scrub_map_code(struct vm *vm, struct err *err);
MUST_CHECK int scrub_vcpus(struct vm *vm, struct err *err);
