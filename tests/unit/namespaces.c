#include "tests/unit/namespaces.h"

#include <err.h>
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <sys/mount.h>
#include <unistd.h>

#include "vmm/base/fd.h"

static bool write_setting(const char *path, const char *text)
{
	SCOPED_FD fd = open(path, O_WRONLY | O_CLOEXEC);

	return !fd_write_all(fd, text, strlen(text));
}

void enter_own_namespaces(void)
{
	char uids[32], gids[32];

	snprintf(uids, sizeof(uids), "0 %u 1", getuid());
	snprintf(gids, sizeof(gids), "0 %u 1", getgid());
	if (unshare(CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWNET) ||
	    !write_setting("/proc/self/setgroups", "deny") ||
	    !write_setting("/proc/self/uid_map", uids) ||
	    !write_setting("/proc/self/gid_map", gids) ||
	    mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL))
		err(1, "cannot enter new namespaces");
}
