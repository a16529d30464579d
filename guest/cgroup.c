#include "guest/cgroup.h"

#include <fcntl.h>
#include <inttypes.h>
#include <linux/sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "vmm/base/fd.h"
#include "vmm/base/text.h"

#define PARENT "commands"

static int write_setting(int dir, const char *path, const char *value)
{
	SCOPED_FD fd = openat(dir, path, O_WRONLY | O_CLOEXEC);

	return fd < 0 ? -errno : fd_write_all(fd, value, strlen(value));
}

/* The number that follows `key` near the start of the file, or 0. */
static uint64_t read_counter(int fd, const char *key)
{
	char text[256];
	ssize_t len = fd < 0 ? -1 : pread(fd, text, sizeof(text) - 1, 0);
	uint64_t value = 0;

	if (len <= 0)
		return 0;
	text[len] = '\0';

	const char *digit = *key ? memmem(text, (size_t)len, key, strlen(key)) : text;

	if (!digit)
		return 0;
	for (digit += strlen(key); *digit >= '0' && *digit <= '9'; digit++)
		value = value * 10 + (uint64_t)(*digit - '0');
	return value;
}

static uint64_t read_counter_at(const struct agent_cgroup *cgroup, const char *file,
				const char *key)
{
	SCOPED_FD fd = cgroup->dir_fd < 0 ? -1 : openat(cgroup->dir_fd, file, O_RDONLY | O_CLOEXEC);

	return read_counter(fd, key);
}

static struct short_text path_of(uint64_t id)
{
	struct short_text path;

	snprintf(path.text, sizeof(path.text), PARENT "/%" PRIu64, id);
	return path;
}

static int make_parent(const struct agent_cgroups *all)
{
	struct short_text ceiling;
	int rc = write_setting(all->root_fd, "cgroup.subtree_control", "+memory");

	/*
	 * With "cpu", all commands together weigh as much as the agent or one kernel worker, so a
	 * crowd of busy processes cannot silence it. We can do without either controller.
	 */
	write_setting(all->root_fd, "cgroup.subtree_control", "+cpu");
	write_setting(all->root_fd, "cgroup.subtree_control", "+pids");
	if (!rc && mkdirat(all->root_fd, PARENT, 0755) && errno != EEXIST)
		rc = -errno;
	snprintf(ceiling.text, sizeof(ceiling.text), "%" PRIu64, all->memory_ceiling);
	if (!rc)
		rc = write_setting(all->root_fd, PARENT "/memory.max", ceiling.text);
	return rc ? rc : write_setting(all->root_fd, PARENT "/cgroup.subtree_control", "+memory");
}

int agent_cgroups_init(struct agent_cgroups *all, const char *root, uint64_t memory_ceiling,
		       struct err *err)
{
	*all = (struct agent_cgroups){.root_fd = -1, .memory_ceiling = memory_ceiling};
	if (!root)
		return 0;
	all->root_fd = open(root, O_PATH | O_DIRECTORY | O_CLOEXEC);

	int rc = all->root_fd < 0 ? -errno : make_parent(all);

	return rc ? err_sys(err, rc, "cannot set up the memory cgroup in %s", root) : 0;
}

static int make_directory(struct agent_cgroups *all)
{
	/* Guest root may have taken the name, or removed the parent. */
	for (bool repaired = false;;) {
		if (!mkdirat(all->root_fd, path_of(++all->last_id).text, 0755))
			return 0;
		if (errno == EEXIST)
			continue;
		if (errno != ENOENT || repaired)
			return -errno;
		make_parent(all);
		repaired = true;
	}
}

pid_t agent_cgroup_fork(struct agent_cgroups *all, struct agent_cgroup *cgroup)
{
	*cgroup = AGENT_NO_CGROUP;
	if (all->root_fd < 0) {
		pid_t pid = fork();

		return pid < 0 ? -errno : pid;
	}

	int rc = make_directory(all);

	if (rc)
		return rc;
	cgroup->id = all->last_id;
	cgroup->dir_fd = openat(all->root_fd, path_of(cgroup->id).text, O_PATH | O_CLOEXEC);

	/* Moving a process in afterwards would wait out an RCU grace period. */
	struct clone_args args = {
		.flags = CLONE_INTO_CGROUP,
		.exit_signal = SIGCHLD,
		.cgroup = (uint64_t)cgroup->dir_fd,
	};
	long pid = cgroup->dir_fd < 0 ? -1 : syscall(SYS_clone3, &args, sizeof(args));

	if (pid < 0) {
		pid = -errno;
		agent_cgroup_retire(all, cgroup);
	} else if (pid) {
		cgroup->cpu_fd = openat(cgroup->dir_fd, "cpu.stat", O_RDONLY | O_CLOEXEC);
		cgroup->peak_fd = openat(cgroup->dir_fd, "memory.peak", O_RDONLY | O_CLOEXEC);
	}
	return (pid_t)pid;
}

void agent_cgroup_retire(struct agent_cgroups *all, struct agent_cgroup *cgroup)
{
	if (cgroup->id)
		buf_append(&all->retired, &cgroup->id, sizeof(cgroup->id));
	all->retired.failed = false; /* one cgroup stays behind; later ones need not */
	cgroup->id = 0;
	fd_close(&cgroup->dir_fd);
	fd_close(&cgroup->cpu_fd);
	fd_close(&cgroup->peak_fd);
}

void agent_cgroups_sweep(struct agent_cgroups *all)
{
	uint64_t *ids = (uint64_t *)all->retired.data;
	size_t kept = 0;

	for (size_t i = 0; i < all->retired.len / sizeof(*ids); i++)
		if (unlinkat(all->root_fd, path_of(ids[i]).text, AT_REMOVEDIR) && errno == EBUSY)
			ids[kept++] = ids[i];
	all->retired.len = kept * sizeof(*ids);
}

void agent_cgroup_kill(const struct agent_cgroup *cgroup, pid_t leader)
{
	if (cgroup->dir_fd >= 0)
		write_setting(cgroup->dir_fd, "cgroup.kill", "1");
	if (leader > 0) {
		kill(-leader, SIGKILL);
		kill(leader, SIGKILL);
	}
}

bool agent_cgroup_populated(const struct agent_cgroup *cgroup)
{
	return read_counter_at(cgroup, "cgroup.events", "populated ");
}

uint64_t agent_cgroup_oom_kills(const struct agent_cgroup *cgroup)
{
	return read_counter_at(cgroup, "memory.events", "\noom_kill ");
}

uint64_t agent_cgroup_cpu_us(const struct agent_cgroup *cgroup)
{
	return read_counter(cgroup->cpu_fd, "usage_usec ");
}

uint64_t agent_cgroup_peak_bytes(const struct agent_cgroup *cgroup)
{
	return read_counter(cgroup->peak_fd, "");
}
