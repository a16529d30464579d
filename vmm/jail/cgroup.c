/* See Documentation/admin-guide/cgroup-v2.rst. */
#include "vmm/jail/cgroup.h"

#include <fcntl.h>
#include <inttypes.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "vmm/base/fd.h"

#define PERIOD_US 100000
#define DELEGATE                                                                                   \
	"run vmm in a cgroup that is delegated to it: systemd-run --user --scope -p Delegate=yes " \
	"vmm ..."

int cgroup_explain(const struct cgroup *cgroup, int code, struct err *err)
{
	return err_set(
		err, EPERM, "cannot enforce --cpu-limit in %s: %s (" DELEGATE ")", cgroup->path,
		abs(code) == ENOENT ? "it is not offered the cpu controller" : strerror(abs(code)));
}

int cgroup_choose(struct cgroup *cgroup, pid_t pid, const char *id, struct err *err)
{
	SCOPED_BUF list = {0};
	struct statfs info;
	char file[32] = "/proc/self/cgroup";

	if (pid)
		snprintf(file, sizeof(file), "/proc/%d/cgroup", pid);
	buf_append(&list, "\n", 1);

	int rc = file_read(AT_FDCWD, file, &list, 64 * KIB);

	buf_append(&list, "", 1);

	const char *line = rc || list.failed ? NULL : strstr((char *)list.data, "\n0::");

	cgroup->path[0] = '\0';
	if (!line || statfs(CGROUP_ROOT, &info) || info.f_type != CGROUP2_SUPER_MAGIC)
		return err_set(err, ENOTSUP,
			       "cannot enforce --cpu-limit: " CGROUP_ROOT
			       " is not cgroup v2 (boot with "
			       "systemd.unified_cgroup_hierarchy=1, and " DELEGATE ")");

	int len = (int)strcspn(line + 4, "\n");

	if (snprintf(cgroup->path, sizeof(cgroup->path), CGROUP_ROOT "%.*s/vmm-%s",
		     len > 1 ? len : 0, line + 4, id) >= (int)sizeof(cgroup->path))
		return cgroup_explain(cgroup, ENAMETOOLONG, err);
	return 0;
}

static int open_file(const struct cgroup *cgroup, const char *file, int flags)
{
	char path[sizeof(cgroup->path) + 32];

	snprintf(path, sizeof(path), "%s/%s", cgroup->path, file);
	return open(path, flags | O_CLOEXEC);
}

static int write_file(const struct cgroup *cgroup, const char *file, const char *text)
{
	SCOPED_FD fd = open_file(cgroup, file, O_WRONLY);

	return fd < 0 ? -errno : fd_write_all(fd, text, strlen(text));
}

int cgroup_open_limit(const struct cgroup *cgroup)
{
	int fd = open_file(cgroup, "cpu.max", O_WRONLY);

	return fd < 0 ? -errno : fd;
}

int cgroup_write_limit(int limit, uint64_t millicpus)
{
	char text[48] = "max";

	if (millicpus)
		snprintf(text, sizeof(text), "%" PRIu64 " %d", millicpus * PERIOD_US / 1000,
			 PERIOD_US);
	return fd_write_all(limit, text, strlen(text));
}

int cgroup_set_limit(const struct cgroup *cgroup, uint64_t millicpus, struct err *err)
{
	SCOPED_FD limit = cgroup_open_limit(cgroup);
	int rc = limit < 0 ? limit : cgroup_write_limit(limit, millicpus);

	return rc ? cgroup_explain(cgroup, rc, err) : 0;
}

int cgroup_create(const struct cgroup *cgroup, uint64_t millicpus, struct err *err)
{
	if (mkdir(cgroup->path, 0755) && errno != EEXIST)
		return cgroup_explain(cgroup, errno, err);

	/*
	 * The parent holds vmm itself, and only the root may have both processes and ordinary
	 * children. A threaded child is allowed, and is all that the cpu controller needs.
	 */
	SCOPED_FD parent_type = open_file(cgroup, "../cgroup.type", O_RDONLY);
	int rc = parent_type < 0 ? 0 : write_file(cgroup, "cgroup.type", "threaded");

	if (!rc)
		rc = write_file(cgroup, "../cgroup.subtree_control", "+cpu");
	rc = rc ? cgroup_explain(cgroup, rc, err) : cgroup_set_limit(cgroup, millicpus, err);
	if (rc)
		rmdir(cgroup->path);
	return rc;
}

int cgroup_move_into(const struct cgroup *cgroup, pid_t pid, struct err *err)
{
	char text[16];

	snprintf(text, sizeof(text), "%d", pid);

	int rc = write_file(cgroup, "cgroup.procs", text);

	return rc ? cgroup_explain(cgroup, rc, err) : 0;
}

/* The number that follows `key` in a file, or 0. */
static uint64_t read_number(const struct cgroup *cgroup, const char *file, const char *key)
{
	SCOPED_FD fd = open_file(cgroup, file, O_RDONLY);
	char text[1024] = {0};
	const char *at = fd >= 0 && read(fd, text, sizeof(text) - 1) > 0 ? strstr(text, key) : NULL;

	return at ? strtoull(at + strlen(key), NULL, 10) : 0;
}

bool cgroup_enforces(const struct cgroup *cgroup, uint64_t millicpus)
{
	return cgroup->path[0] &&
	       read_number(cgroup, "cpu.max", "") == millicpus * PERIOD_US / 1000;
}

uint64_t cgroup_times_throttled(const struct cgroup *cgroup)
{
	return read_number(cgroup, "cpu.stat", "nr_throttled ");
}
