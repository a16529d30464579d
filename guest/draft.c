#include "guest/draft.h"

#include <fcntl.h>
#include <inttypes.h>
#include <linux/magic.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <unistd.h>

#include "vmm/base/fd.h"
#include "vmm/base/text.h"

#define TEMPORARY_PREFIX ".vmm-"

bool agent_draft_is_named(const char *name)
{
	size_t prefix = strlen(TEMPORARY_PREFIX);

	return !strncmp(name, TEMPORARY_PREFIX, prefix) && strlen(name) == prefix + 16;
}

static void choose_temporary(struct agent_draft *draft)
{
	uint64_t random;

	random_bytes(&random, sizeof(random));
	snprintf(draft->temporary, sizeof(draft->temporary), TEMPORARY_PREFIX "%016" PRIx64,
		 random);
}

int agent_draft_begin(struct agent_draft *draft, int dir, const char *name)
{
	*draft = (struct agent_draft){.fd = -1, .dir = dir};
	if (text_copy(draft->name, sizeof(draft->name), name))
		return -ENAMETOOLONG;
	/* A file with no name leaves nothing behind even after SIGKILL. NFS and 9p have none. */
	draft->fd = openat(dir, ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600);
	if (draft->fd < 0 && errno == EOPNOTSUPP) {
		choose_temporary(draft);
		draft->fd = openat(dir, draft->temporary, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC,
				   0600);
	}
	return draft->fd < 0 ? -errno : 0;
}

int agent_draft_begin_in_place(struct agent_draft *draft, int dir, const char *name, int flags)
{
	*draft = (struct agent_draft){.dir = dir, .in_place = true};
	draft->fd = openat(dir, name, O_WRONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC | flags, 0666);
	return draft->fd < 0 ? -errno : 0;
}

bool agent_draft_cannot_replace(int dir, const char *name)
{
	struct statx file;
	struct statfs system;

	if (statx(dir, name, AT_SYMLINK_NOFOLLOW, STATX_TYPE, &file) || S_ISLNK(file.stx_mode))
		return false;
	if (!S_ISREG(file.stx_mode) || (file.stx_attributes & STATX_ATTR_MOUNT_ROOT))
		return true;
	return !fstatfs(dir, &system) &&
	       (system.f_type == PROC_SUPER_MAGIC || system.f_type == SYSFS_MAGIC ||
		system.f_type == CGROUP2_SUPER_MAGIC);
}

static int link_as(const struct agent_draft *draft, const char *name)
{
	char path[32];

	if (!linkat(draft->fd, "", draft->dir, name, AT_EMPTY_PATH))
		return 0;
	if (errno != ENOENT)
		return -errno;
	/* Before Linux 6.10, the way above is for root only. */
	snprintf(path, sizeof(path), "/proc/self/fd/%d", draft->fd);
	return linkat(AT_FDCWD, path, draft->dir, name, AT_SYMLINK_FOLLOW) ? -errno : 0;
}

static int give_name(struct agent_draft *draft)
{
	if (!draft->temporary[0]) {
		int rc = link_as(draft, draft->name);

		if (rc != -EEXIST)
			return rc;
		choose_temporary(draft);
		rc = link_as(draft, draft->temporary);
		if (rc)
			return rc;
	}
	if (renameat(draft->dir, draft->temporary, draft->dir, draft->name))
		return -errno;
	draft->temporary[0] = '\0';
	return 0;
}

int agent_draft_commit(struct agent_draft *draft)
{
	int rc = draft->in_place ? 0 : give_name(draft);

	/* A network file system reports a failed write only now. */
	if (!rc && close(fd_take(&draft->fd)))
		rc = -errno;
	agent_draft_abandon(draft);
	return rc;
}

void agent_draft_abandon(struct agent_draft *draft)
{
	if (draft->fd >= 0 && draft->temporary[0])
		unlinkat(draft->dir, draft->temporary, 0);
	fd_close(&draft->fd);
}
