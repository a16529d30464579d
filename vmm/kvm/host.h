/* Whether this host can run Linux guests. Each error names the fix. */
#pragma once

#include "vmm/base/err.h"

/* Returns the descriptor of /dev/kvm. */
MUST_CHECK int host_open_kvm(struct err *err);
/* Some hosts offer a /dev/kvm that emulates the guest's kernel mode, which Linux cannot live on. */
MUST_CHECK int host_check_virtualization(struct err *err);
/* The benchmark's probe guest can, and says so in an ELF note. False for -1. */
bool host_kernel_is_probe(int kernel_fd);
/* The slower checks, for `vmm doctor` and a first boot. */
MUST_CHECK int host_check_kvm(int kvm_fd, struct err *err);
/* For `vmm doctor`: says which is the highest CPU baseline that it offers. */
MUST_CHECK int host_describe_baseline(int kvm_fd, struct err *detail);
