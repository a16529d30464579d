/* Whether this host can run Linux guests. Each error names the fix. */
#pragma once

#include "vmm/base/err.h"

/* Returns the descriptor of /dev/kvm. */
MUST_CHECK int host_open_kvm(struct err *err);
/* Some hosts offer a /dev/kvm that emulates the guest's kernel mode, which Linux cannot live on. */
MUST_CHECK int host_check_virtualization(struct err *err);
/* The slower checks, for `vmm doctor` and a first boot. */
MUST_CHECK int host_check_kvm(int kvm_fd, struct err *err);
