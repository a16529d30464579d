#include "vmm/kvm/ioctls.h"

#include <linux/kvm.h>

// clang-format off
const unsigned long kvm_vcpu_thread_ioctls[] = {
	KVM_RUN,
	KVM_SET_GSI_ROUTING, KVM_IRQ_LINE,	/* the IOAPIC */
	0,
};

/* Checkpoint and rollback. Nothing here creates a VM, a vCPU, a device or a memory slot. */
const unsigned long kvm_io_thread_ioctls[] = {
	KVM_GET_DIRTY_LOG, KVM_KVMCLOCK_CTRL, KVM_SET_GSI_ROUTING,
	KVM_GET_CLOCK, KVM_SET_CLOCK,
	KVM_GET_DEVICE_ATTR, KVM_SET_DEVICE_ATTR,
	KVM_GET_MP_STATE, KVM_SET_MP_STATE,
	KVM_GET_VCPU_EVENTS, KVM_SET_VCPU_EVENTS,
	KVM_GET_REGS, KVM_SET_REGS,
	KVM_GET_SREGS, KVM_SET_SREGS,
	KVM_GET_DEBUGREGS, KVM_SET_DEBUGREGS,
	KVM_GET_XCRS, KVM_SET_XCRS,
	KVM_GET_XSAVE, KVM_SET_XSAVE,
	KVM_GET_LAPIC, KVM_SET_LAPIC,
	KVM_GET_MSRS, KVM_SET_MSRS,
	0,
};
// clang-format on
