/* See Documentation/userspace-api/landlock.rst. Newer rights are spelled out for older headers. */
#include <fcntl.h>
#include <linux/landlock.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "vmm/base/fd.h"
#include "vmm/jail/jail.h"

#define OLDEST_ABI 2 /* the first that lets a file move between folders */
#define FS_TRUNCATE (1ULL << 14)
#define FS_IOCTL_DEV (1ULL << 15)
#define NET_BIND_AND_CONNECT 3ULL
#define SCOPE_SOCKETS_AND_SIGNALS 3ULL

#define FS_READ (LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_READ_DIR)
#define FS_WRITE                                                                                   \
	(FS_READ | LANDLOCK_ACCESS_FS_WRITE_FILE | LANDLOCK_ACCESS_FS_REMOVE_FILE |                \
	 LANDLOCK_ACCESS_FS_MAKE_REG | LANDLOCK_ACCESS_FS_MAKE_SYM |                               \
	 LANDLOCK_ACCESS_FS_MAKE_SOCK | LANDLOCK_ACCESS_FS_REMOVE_DIR | LANDLOCK_ACCESS_FS_REFER | \
	 FS_TRUNCATE)

struct ruleset {
	uint64_t files, network, scoped;
};

static int add_rule(int ruleset, const struct path_rule *rule, uint64_t handled, struct err *err)
{
	static const uint64_t rights[] = {
		[ACCESS_READ] = FS_READ,
		[ACCESS_WRITE] = FS_WRITE,
		[ACCESS_REMOVE_FOLDER] = FS_READ | LANDLOCK_ACCESS_FS_REMOVE_DIR,
	};
	SCOPED_FD folder = openat(rule->dir, rule->path, O_PATH | O_DIRECTORY | O_CLOEXEC);
	struct landlock_path_beneath_attr beneath = {rights[rule->access] & handled, folder};

	if (folder < 0 && rule->optional)
		return 0;
	if (folder < 0 ||
	    syscall(SYS_landlock_add_rule, ruleset, LANDLOCK_RULE_PATH_BENEATH, &beneath, 0))
		return err_sys(err, errno, "cannot add %s to a Landlock ruleset", rule->path);
	return 0;
}

static int restrict_self(const struct path_rule *rules, size_t count, bool keeps_tcp,
			 struct err *err)
{
	long abi = syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION);

	if (abi < OLDEST_ABI)
		return err_set(err, ENOTSUP,
			       "this host has no Landlock (use Linux 6.1 or later with landlock in "
			       "its lsm= list; or do without it: --waive landlock)");

	struct ruleset handled = {
		.files = (FS_TRUNCATE - 1) | (abi >= 3 ? FS_TRUNCATE : 0) |
			 (abi >= 5 ? FS_IOCTL_DEV : 0),
		.network = abi >= 4 && !keeps_tcp ? NET_BIND_AND_CONNECT : 0,
		.scoped = abi >= 6 && !count ? SCOPE_SOCKETS_AND_SIGNALS : 0,
	};
	SCOPED_FD ruleset = (int)syscall(SYS_landlock_create_ruleset, &handled, sizeof(handled), 0);
	int rc = ruleset < 0 ? err_sys(err, errno, "cannot create a Landlock ruleset") : 0;

	for (size_t i = 0; !rc && i < count; i++)
		rc = add_rule(ruleset, &rules[i], handled.files, err);
	if (!rc && syscall(SYS_landlock_restrict_self, ruleset, 0))
		rc = err_sys(err, errno, "cannot apply a Landlock ruleset");
	return rc;
}

int jail_restrict_paths(const struct path_rule *rules, size_t count, struct err *err)
{
	return restrict_self(rules, count, false, err);
}

int jail_restrict_all_but_tcp(struct err *err)
{
	return restrict_self(NULL, 0, true, err);
}
