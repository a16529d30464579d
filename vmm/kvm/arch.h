/*
 * What an architecture folder provides to the rest of vmm/kvm. It also implements machine.h, and
 * vm_boot, vm_save, vm_check_loadable and vm_load.
 */
#pragma once

#include <linux/kvm.h>

#include "vmm/kvm/vm.h"

bool arch_has_virtualization(void);
MUST_CHECK int arch_check_kvm(int kvm_fd, struct err *err);

/* Returns the argument of KVM_CREATE_VM. */
MUST_CHECK int arch_vm_type(const struct vm *vm, struct err *err);
/* After the memory slots and before the vCPUs; then after the vCPUs. */
MUST_CHECK int arch_create_vm(struct vm *vm, struct err *err);
MUST_CHECK int arch_init_vcpus(struct vm *vm, const struct vm_config *config, struct err *err);

/* Handles an exit that is not MMIO, on the vCPU's thread. False if it is not one it knows. */
bool arch_handle_exit(struct vcpu *vcpu);

/* For the architectures' use. */

/* Runs each vCPU of a paused VM until its first MMIO access, which is dropped, and waits for all.
 */
MUST_CHECK int vm_run_errand(struct vm *vm, struct err *err);

MUST_CHECK int host_require(int kvm_fd, long capability, const char *name, struct err *err);
#define HOST_REQUIRE(kvm_fd, capability, err) host_require(kvm_fd, capability, #capability, err)

/* An ioctl whose failure names the request. Returns its result, or a negative errno. */
MUST_CHECK int kvm_call(int fd, unsigned long request, const char *name, const void *argument,
			struct err *err);
#define KVM_CALL(fd, request, argument, err) kvm_call(fd, request, #request, argument, err)
