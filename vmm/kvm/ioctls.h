/* The KVM requests that are still needed once the machine is built. Each list ends with 0. */
#pragma once

extern const unsigned long kvm_vcpu_thread_ioctls[];
extern const unsigned long kvm_io_thread_ioctls[];
