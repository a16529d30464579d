#include "vmm/kvm/ioctls.h"

#include <linux/kvm.h>

// clang-format off
const unsigned long kvm_vcpu_thread_ioctls[] = {
	KVM_RUN,
	0,
};

/* Checkpoint and rollback. Nothing here creates a VM, a vCPU, a device or a memory slot. */
const unsigned long kvm_io_thread_ioctls[] = {
	KVM_GET_DIRTY_LOG, KVM_GET_REG_LIST,
	KVM_GET_ONE_REG, KVM_SET_ONE_REG,
	KVM_GET_DEVICE_ATTR, KVM_SET_DEVICE_ATTR,
	KVM_GET_MP_STATE, KVM_SET_MP_STATE,
	KVM_GET_VCPU_EVENTS, KVM_SET_VCPU_EVENTS,
	0,
};
// clang-format on
