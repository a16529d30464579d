#include <linux/seccomp.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "vmm/jail/filters.h"

int jail_install_filter(enum filter filter, struct err *err)
{
	if (!syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &jail_filters[filter]))
		return 0;
	return err_set(err, errno,
		       "cannot install a seccomp filter: %s (use a kernel with "
		       "CONFIG_SECCOMP_FILTER; or do "
		       "without it: --waive seccomp)",
		       strerror(errno));
}
