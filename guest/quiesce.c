#include "guest/quiesce.h"

#include <fcntl.h>
#include <linux/fs.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <unistd.h>

#include "guest/boot.h"
#include "guest/cgroup.h"
#include "guest/request.h"
#include "vmm/base/fd.h"

#define KILL_WAIT_NS (20 * NS_PER_S)

/* Reaping is left to the main loop, which has commands to finish. */
static int kill_everything(struct err *err)
{
	SCOPED_FD commands =
		open(AGENT_CGROUP_ROOT "/" AGENT_COMMANDS_CGROUP, O_PATH | O_DIRECTORY | O_CLOEXEC);
	uint64_t deadline = monotonic_ns() + KILL_WAIT_NS;

	kill(-1, SIGKILL);
	while (agent_cgroup_populated(&(struct agent_cgroup){.dir_fd = commands})) {
		if (monotonic_ns() > deadline)
			return err_set(err, EBUSY, "a process in the sandbox outlasts SIGKILL");
		usleep(1000);
	}
	return 0;
}

int agent_quiesce(struct fields *request, struct err *err)
{
	SCOPED_FD root = open("/", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	int rc = kill_everything(err);

	if (rc)
		return rc;
	if (syncfs(root))
		return err_sys(err, errno, "cannot flush the sandbox's disk");
	if (!agent_flag(request, TAG_READ_ONLY))
		return 0;
	/* What has been deleted then takes no room, and cannot be read back. */
	if (ioctl(root, FITRIM, &(struct fstrim_range){.len = UINT64_MAX}))
		return err_sys(err, errno, "cannot discard the disk's free blocks");
	/* With no journal, only this marks it as clean. */
	if (mount(NULL, "/", NULL, MS_REMOUNT | MS_RDONLY | MS_NOATIME, NULL))
		return err_sys(err, errno, "cannot make the root read-only");
	return 0;
}
