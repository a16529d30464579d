/*
 * Confining the monitor, the keeper and the gateway. docs/security.md says what each mechanism
 * stops. One that the host lacks is an error that names the fix, unless the user has waived it.
 */
#pragma once

#include "vmm/base/err.h"

enum mechanism {
	JAIL_NAMESPACES = 1 << 0,
	JAIL_LANDLOCK = 1 << 1,
	JAIL_SECCOMP = 1 << 2,
	JAIL_ALL = (1 << 3) - 1,
};

/* As --waive spells it. */
const char *mechanism_name(enum mechanism mechanism);
/* Adds a comma-separated list of names to `set`. */
MUST_CHECK int mechanisms_parse(const char *list, unsigned *set, struct err *err);

/*
 * Namespaces take three steps: flags for the clone that makes the monitor, a call in that child
 * before it execs, and jail_enter in the new program.
 */
int jail_clone_flags(unsigned waived);
/* Makes only system calls, since the child shares its parent's memory. 0 or a negative errno. */
MUST_CHECK int jail_prepare_exec(unsigned waived);
/* Whether only a program with an AppArmor profile gets user namespaces, as on Ubuntu. */
bool jail_apparmor_restricts(void);
int jail_explain_namespaces(int code, struct err *err);

/*
 * For a process with one thread: leaves it with no files, no network, no root identity and no
 * capabilities. `unique` tells this sandbox from others. Filters come later, thread by thread.
 */
MUST_CHECK int jail_enter(unsigned waived, uint32_t unique, struct err *err);
/* The same, but it stays in its network namespace, and may use TCP. */
MUST_CHECK int jail_enter_keeping_network(unsigned waived, uint32_t unique, struct err *err);

/* Drops all capabilities but those in `kept`, which has a bit for each, and for good. */
MUST_CHECK int jail_drop_capabilities(uint64_t kept, struct err *err);

enum path_access {
	ACCESS_READ,
	ACCESS_WRITE,         /* and read; but nothing can be run, and no device made */
	ACCESS_REMOVE_FOLDER, /* an empty one; and read */
};

struct path_rule {
	int dir;
	const char *path;
	enum path_access access;
	bool optional; /* it need not exist */
};

/* Landlock: all that this process may open from now on. With no rule, it also cannot signal. */
MUST_CHECK int jail_restrict_paths(const struct path_rule *rules, size_t count, struct err *err);

/* As with no rule, but it may use TCP. */
MUST_CHECK int jail_restrict_all_but_tcp(struct err *err);

enum filter {
	FILTER_VCPU,
	FILTER_IO_URING,
	FILTER_IO_URING_AT_BOOT,
	FILTER_IO_EPOLL,
	FILTER_KEEPER,
	FILTER_GATEWAY,
	FILTER_NO_SHARED_MAPPINGS, /* goes beneath another */
	FILTER_COUNT,
};

/* Seccomp, for the calling thread and what it starts. tools/seccomp has the lists. */
MUST_CHECK int jail_install_filter(enum filter filter, struct err *err);

/* Tries a mechanism in a child process. On success `detail` says what was found. */
MUST_CHECK int jail_probe(enum mechanism mechanism, struct err *detail);
