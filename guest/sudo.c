#include "guest/sudo.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "guest/account.h"
#include "guest/path.h"
#include "vmm/base/fd.h"

#define RULE_PATH "/run/vmm-sudoers"
#define RULE AGENT_DEFAULT_USER " ALL=(ALL:ALL) NOPASSWD: ALL\n"

void agent_sudo_link(const char *etc)
{
	char link[PATH_MAX];

	/* An odd image is no reason to stop: its user then merely has no sudo. */
	if (!agent_path_join(link, etc, "sudoers.d/vmm") &&
	    !agent_make_parents(link, AGENT_OWNER_UNCHANGED))
		ignore_failure(symlink(RULE_PATH, link));
}

int agent_sudo_grant(struct err *err)
{
	SCOPED_FD fd = open(RULE_PATH, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0440);
	int rc = fd < 0 ? -errno : fd_write_all(fd, RULE, strlen(RULE));

	return rc ? err_sys(err, rc, "cannot write " RULE_PATH) : 0;
}

bool agent_sudo_is_granted(void)
{
	struct stat rule;

	return !lstat(RULE_PATH, &rule) && S_ISREG(rule.st_mode) && rule.st_uid == 0;
}

int agent_sudo_withdraw(struct err *err)
{
	/* Not unlink alone, which on a read-only /run fails even if the rule has gone. */
	if (!access(RULE_PATH, F_OK) && unlink(RULE_PATH))
		return err_sys(err, errno, "cannot take sudo away from the default user");
	return 0;
}
