/* What the keeper can still do once its sandbox is set up. */
#include <fcntl.h>
#include <linux/capability.h>

#include "vmm/jail/jail.h"
#include "vmm/keeper/state.h"

/* Of root's: to end a monitor that has another identity, and to use another user's store. */
#define KEPT_CAPABILITIES                                                                          \
	(1U << CAP_KILL | 1U << CAP_DAC_OVERRIDE | 1U << CAP_FOWNER | 1U << CAP_LEASE)

int keeper_confine(struct keeper *keeper, struct err *err)
{
	const int store = keeper->store->dir;
	/* It can see that other sandboxes exist, as collection must, but can change nothing of
	 * theirs. */
	const struct path_rule rules[] = {
		{store, ".", ACCESS_READ, false},
		{store, "layers", ACCESS_WRITE, false},
		{store, "manifests", ACCESS_WRITE, false},
		{store, "snapshots", ACCESS_WRITE, false},
		{store, "templates", ACCESS_WRITE, false},
		{store, "names", ACCESS_WRITE, false},
		{store, "audit", ACCESS_WRITE, false},
		{store, "sandboxes", ACCESS_REMOVE_FOLDER, false},
		{keeper->folder, ".", ACCESS_WRITE, false},
		{AT_FDCWD, CGROUP_ROOT, ACCESS_REMOVE_FOLDER, true},
	};
	unsigned waived = keeper->record->policy.waived;
	int rc = jail_drop_capabilities(KEPT_CAPABILITIES, err);

	store_boot_id(keeper->store); /* while /proc can be read */
	if (!rc && !(waived & JAIL_LANDLOCK))
		rc = jail_restrict_paths(rules, ARRAY_LEN(rules), err);
	return rc || waived & JAIL_SECCOMP ? rc : jail_install_filter(FILTER_KEEPER, err);
}
