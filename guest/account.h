/* Users and groups, from the image's passwd and group files. A static program has no NSS. */
#pragma once

#include <sys/stat.h>

#include "vmm/base/buf.h"
#include "vmm/base/err.h"

#define AGENT_DEFAULT_USER "user"
#define AGENT_DEFAULT_UID 1000

struct agent_account {
	uid_t uid;
	gid_t gid;
	struct buf name, home; /* text */
	struct buf groups;     /* gid_t */
	struct stat passwd_seen, group_seen;
	uint64_t found_ns; /* by the clock that stamps files */
};

/*
 * Resolves USER or USER:GROUP, each a name or a number, with the files in the folder `etc`.
 * NULL means the default user. Call agent_account_free afterwards in every case.
 */
MUST_CHECK int agent_account_find(const char *etc, const char *spec, struct agent_account *account,
				  struct err *err);
void agent_account_free(struct agent_account *account);
/* Whether the files are as they were when `account` was found. */
bool agent_account_is_current(const char *etc, const struct agent_account *account);
/* False if they were changed so lately that another change might get the same time stamp. */
bool agent_account_is_settled(const struct agent_account *account);

/* The two files, for turning numbers into names. */
struct agent_names {
	struct buf passwd, group;
};

/* Call agent_names_free afterwards in every case. */
MUST_CHECK int agent_names_read(const char *etc, struct agent_names *names, struct err *err);
void agent_names_free(struct agent_names *names);
/* Empty if the table has none. */
struct slice agent_name_of(const struct buf *table, uint32_t id);

/* Changes this process's identity for good. */
MUST_CHECK int agent_account_assume(const struct agent_account *account, struct err *err);
/* Enters the account's home, or else the root. */
void agent_account_go_home(const struct agent_account *account);

/* Adds root and the default user, with its home, to an image under `root` that lacks them. */
MUST_CHECK int agent_accounts_prepare(const char *root, struct err *err);
