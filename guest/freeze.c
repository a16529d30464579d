#include "guest/freeze.h"

#include <fcntl.h>

#include "guest/boot.h"
#include "vmm/base/fd.h"

int agent_freeze_commands(bool frozen, struct err *err)
{
	SCOPED_FD fd = open(AGENT_CGROUP_ROOT "/commands/cgroup.freeze", O_WRONLY | O_CLOEXEC);
	int rc = fd < 0 ? -errno : fd_write_all(fd, frozen ? "1" : "0", 1);

	return rc ? err_sys(err, rc, "cannot %s the sandbox's processes",
			    frozen ? "freeze" : "thaw")
		  : 0;
}
