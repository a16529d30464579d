/* The monitor's namespaces, identity and capabilities. */
#include <fcntl.h>
#include <grp.h>
#include <linux/capability.h>
#include <linux/securebits.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "vmm/base/fd.h"
#include "vmm/jail/jail.h"

/* A range that no distribution hands out, so that a monitor shares its identity with nothing. */
#define FIRST_PRIVATE_ID 0x70000000U
#define PRIVATE_IDS 0x400000U
#define NOBODY 65534
/* Any folder that is sure to exist. The mount is seen only in the new namespace. */
#define NEW_ROOT "/proc"

static int set_capabilities(uint64_t usable, uint64_t inheritable)
{
	struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
	struct __user_cap_data_struct data[2];

	if (syscall(SYS_capget, &header, data))
		return -errno;
	for (unsigned i = 0; i < 2; i++) {
		data[i].effective = data[i].permitted &= (uint32_t)(usable >> (32 * i));
		data[i].inheritable = (uint32_t)(inheritable >> (32 * i));
	}
	return syscall(SYS_capset, &header, data) ? -errno : 0;
}

int jail_clone_flags(unsigned waived)
{
	/* Root enters its user namespace later, once it is no longer root. */
	return waived & JAIL_NAMESPACES ? 0 : CLONE_NEWPID | (geteuid() ? CLONE_NEWUSER : 0);
}

int jail_prepare_exec(unsigned waived)
{
	static const int needed[] = {CAP_SYS_ADMIN, CAP_SETPCAP};

	if (waived & JAIL_NAMESPACES || !geteuid())
		return 0;

	/* With no id mapped, the exec would take away what jail_enter needs. */
	int rc = set_capabilities(UINT64_MAX, 1U << CAP_SYS_ADMIN | 1U << CAP_SETPCAP);

	for (size_t i = 0; !rc && i < ARRAY_LEN(needed); i++)
		rc = prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, needed[i], 0, 0) ? -errno : 0;
	return rc;
}

static bool setting_is(const char *path, uint8_t value)
{
	SCOPED_BUF text = {0};

	return !file_read(AT_FDCWD, path, &text, 32) && text.len && text.data[0] == value;
}

bool jail_apparmor_restricts(void)
{
	return setting_is("/proc/sys/kernel/apparmor_restrict_unprivileged_userns", '1');
}

int jail_explain_namespaces(int code, struct err *err)
{
	const char *fix = "allow user namespaces, also in a container's seccomp profile";

	if (setting_is("/proc/sys/user/max_user_namespaces", '0'))
		fix = "run: sysctl user.max_user_namespaces=65536";
	else if (setting_is("/proc/sys/kernel/unprivileged_userns_clone", '0'))
		fix = "run: sysctl kernel.unprivileged_userns_clone=1";
	else if (jail_apparmor_restricts())
		fix = "load vmm's AppArmor profile, as vmm doctor shows";
	else if (abs(code) == ENOSPC)
		fix = "raise the user.max_*_namespaces sysctls";
	else if (!geteuid())
		fix = "root needs CAP_SYS_ADMIN for that, and an ordinary user does not";
	if (abs(code) == EAGAIN || abs(code) == ENOMEM)
		return err_sys(err, code, "cannot start the monitor");
	return err_set(
		err, EPERM,
		"cannot give the monitor its own namespaces: %s (%s; or do without them: --waive "
		"namespaces)",
		abs(code) == ENOSPC ? "a limit was reached" : strerror(abs(code)), fix);
}

static int leave_host_files(void)
{
	if (mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) ||
	    mount("none", NEW_ROOT, "tmpfs", MS_RDONLY | MS_NOSUID | MS_NODEV | MS_NOEXEC,
		  "mode=555") ||
	    chdir(NEW_ROOT) || syscall(SYS_pivot_root, ".", ".") || umount2(".", MNT_DETACH))
		return -errno;
	return 0;
}

/* Whether uid 0 here is an ordinary user outside, as in a rootless container. */
static bool root_is_mapped_away(void)
{
	SCOPED_BUF map = {0};
	char *rest;

	if (file_read(AT_FDCWD, "/proc/self/uid_map", &map, 64 * KIB))
		return false;
	buf_append(&map, "", 1);
	return !map.failed && !strtoul((char *)map.data, &rest, 10) && strtoul(rest, NULL, 10);
}

/* Keeps its capabilities, for the steps that remain. */
static int stop_being_root(uint32_t unique, struct err *err)
{
	const uint32_t choices[] = {FIRST_PRIVATE_ID + unique % PRIVATE_IDS, NOBODY};

	prctl(PR_SET_SECUREBITS, SECBIT_NO_SETUID_FIXUP);
	for (size_t i = 0; i < ARRAY_LEN(choices); i++)
		if (!setgroups(0, NULL) && !setresgid(choices[i], choices[i], choices[i]) &&
		    !setresuid(choices[i], choices[i], choices[i]))
			return 0;

	int cause = errno;

	if (root_is_mapped_away())
		return 0;
	return err_set(err, cause,
		       "the monitor cannot stop being root: %s (run vmm as an ordinary user)",
		       strerror(cause));
}

static int enter_namespaces(bool was_root, bool keeps_network, struct err *err)
{
	/* Before the rest, while a failure can still be explained from /proc. */
	if (was_root && unshare(CLONE_NEWUSER))
		return jail_explain_namespaces(errno, err);

	int rc = unshare(CLONE_NEWNS | CLONE_NEWIPC | CLONE_NEWUTS | CLONE_NEWCGROUP |
			 (keeps_network ? 0 : CLONE_NEWNET))
			 ? -errno
			 : leave_host_files();

	return rc ? jail_explain_namespaces(rc, err) : 0;
}

int jail_drop_capabilities(uint64_t kept, struct err *err)
{
	int rc = prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ? -errno : set_capabilities(kept, 0);

	return rc ? err_sys(err, rc, "cannot drop privileges") : 0;
}

static int enter(unsigned waived, uint32_t unique, bool keeps_network, struct err *err)
{
	bool is_root = !geteuid();
	int rc = is_root ? stop_being_root(unique, err) : 0;

	if (!rc && !(waived & JAIL_NAMESPACES))
		rc = enter_namespaces(is_root, keeps_network, err);
	/* This stops at the last one, or at once if it has none to drop them with. */
	for (int capability = 0; !rc && !prctl(PR_CAPBSET_DROP, capability, 0, 0, 0);)
		capability++;
	if (!rc)
		rc = jail_drop_capabilities(0, err);
	if (rc || waived & JAIL_LANDLOCK)
		return rc;
	return keeps_network ? jail_restrict_all_but_tcp(err) : jail_restrict_paths(NULL, 0, err);
}

int jail_enter(unsigned waived, uint32_t unique, struct err *err)
{
	return enter(waived, unique, false, err);
}

int jail_enter_keeping_network(unsigned waived, uint32_t unique, struct err *err)
{
	return enter(waived, unique, true, err);
}
