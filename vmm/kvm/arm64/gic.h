/* KVM's GICv3, with 32 shared interrupts and no ITS. The VM must be paused for all of this. */
#pragma once

#include "vmm/kvm/vm.h"

/* A redistributor's second 64 KiB has its vCPU's private interrupts. */
#define GIC_PRIVATE_FRAME 0x10000
#define GIC_CLEAR_ACTIVE 0x380

/* Once every vCPU is there. */
MUST_CHECK int gic_create(struct vm *vm, struct err *err);
/* Disables and deactivates the interrupts of a VM that has run: a load can only turn them on. */
MUST_CHECK int gic_silence(struct vm *vm, struct err *err);

/* Each register is stored as a u32, in the order of the tables in gic.c. */
MUST_CHECK int gic_save_distributor(struct vm *vm, struct buf *out, struct err *err);
MUST_CHECK int gic_load_distributor(struct vm *vm, struct slice saved, struct err *err);
/* A vCPU's own redistributor and CPU interface. */
MUST_CHECK int gic_save_vcpu(struct vcpu *vcpu, struct buf *out, struct err *err);
MUST_CHECK int gic_load_vcpu(struct vcpu *vcpu, struct slice saved, struct err *err);
