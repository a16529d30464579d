/*
 * A vCPU's registers, as KVM lists them. They are stored as a run of pairs: a u64 that is KVM's id,
 * and the value, which has as many bytes as the id says.
 */
#pragma once

#include <linux/kvm.h>

#include "vmm/kvm/vm.h"

#define CORE_REGISTER(name)                                                                        \
	(KVM_REG_ARM64 | KVM_REG_SIZE_U64 | KVM_REG_ARM_CORE | KVM_REG_ARM_CORE_REG(name))

#define PSTATE_KERNEL_MASKED (PSR_MODE_EL1h | PSR_D_BIT | PSR_A_BIT | PSR_I_BIT | PSR_F_BIT)

enum register_kind {
	REGISTER_MODEL,   /* identifies the CPU or its firmware, and is fixed once the VM has run */
	REGISTER_COUNTER, /* shared by all vCPUs */
	REGISTER_STATE,
};

struct stored_register {
	uint64_t id;
	struct slice value;
};

/* Takes the first pair off untrusted bytes. False at their end, and at a malformed pair. */
bool register_next(struct slice *rest, struct stored_register *reg);

MUST_CHECK int register_set(struct vcpu *vcpu, uint64_t id, uint64_t value, struct err *err);
MUST_CHECK int registers_save(struct vcpu *vcpu, enum register_kind kind, struct buf *out,
			      struct err *err);
/* -ENOEXEC, naming the register, if this host cannot stand in for the one that saved them. */
MUST_CHECK int registers_load(struct vcpu *vcpu, enum register_kind kind, struct slice saved,
			      struct err *err);
