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

#define PARENT AGENT_COMMANDS_CGROUP
/* A cgroup with this bit in its id is beside the parent, and not under it. */
#define EXEMPT (UINT64_C(1) << 63)
/* The kernel can have no more, and refuses a higher limit. */
#define MOST_PIDS (4 * MIB)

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

	snprintf(path.text, sizeof(path.text), "%s%" PRIu64, id & EXEMPT ? "exempt-" : PARENT "/",
		 id & ~EXEMPT);
	return path;
}

static int write_number(int dir, const char *path, uint64_t value)
{
	struct short_text number;

	snprintf(number.text, sizeof(number.text), "%" PRIu64, value);
	return write_setting(dir, path, number.text);
}

static int write_pids_max(const struct agent_cgroups *all, uint64_t pids_max)
{
	if (!pids_max || pids_max > MOST_PIDS)
		return write_setting(all->root_fd, PARENT "/pids.max", "max");

	/* Each command then has its own count of refused forks. */
	int rc = write_setting(all->root_fd, PARENT "/cgroup.subtree_control", "+pids");

	return rc ? rc : write_number(all->root_fd, PARENT "/pids.max", pids_max);
}

static int make_parent(const struct agent_cgroups *all)
{
	int rc = write_setting(all->root_fd, "cgroup.subtree_control", "+memory");

	/*
	 * With "cpu", all commands together weigh as much as the agent or one kernel worker, so a
	 * crowd of busy processes cannot silence it. We can do without either controller.
	 */
	write_setting(all->root_fd, "cgroup.subtree_control", "+cpu");
	write_setting(all->root_fd, "cgroup.subtree_control", "+pids");
	if (!rc && mkdirat(all->root_fd, PARENT, 0755) && errno != EEXIST)
		rc = -errno;
	if (!rc)
		rc = write_number(all->root_fd, PARENT "/memory.max", all->memory_ceiling);
	if (!rc && all->pids_max)
		rc = write_pids_max(all, all->pids_max);
	return rc ? rc : write_setting(all->root_fd, PARENT "/cgroup.subtree_control", "+memory");
}

static void memory_ran_short(struct agent_watch *watch, uint32_t events)
{
	struct agent_cgroups *all = CONTAINER_OF(watch, struct agent_cgroups, memory_events);

	(void)events;
	all->memory_was_short = true;
	agent_watch_close(all->events, watch);
}

static void watch_memory(struct agent_cgroups *all)
{
	struct agent_watch *watch = &all->memory_events;

	watch->ready = memory_ran_short;
	watch->fd = openat(all->root_fd, PARENT "/memory.events", O_RDONLY | O_CLOEXEC);
	read_counter(watch->fd, ""); /* until it has been read, it counts as changed */
	all->memory_was_short = watch->fd < 0 || agent_watch_set(all->events, watch, EPOLLPRI);
}

int agent_cgroups_init(struct agent_cgroups *all, struct agent_events *events, const char *root,
		       uint64_t memory_ceiling, struct err *err)
{
	*all = (struct agent_cgroups){
		.root_fd = -1, .memory_ceiling = memory_ceiling, .events = events};
	if (!root)
		return 0;
	all->root_fd = open(root, O_PATH | O_DIRECTORY | O_CLOEXEC);

	int rc = all->root_fd < 0 ? -errno : make_parent(all);

	if (rc)
		return err_sys(err, rc, "cannot set up the memory cgroup in %s", root);
	watch_memory(all);
	return 0;
}

int agent_cgroups_limit(struct agent_cgroups *all, uint64_t pids_max, struct err *err)
{
	int rc = all->root_fd < 0 ? -ENOENT : write_pids_max(all, pids_max);

	if (rc)
		return err_sys(err, rc,
			       "cannot limit the sandbox's processes with the guest's pids cgroup");
	all->pids_max = pids_max;
	all->counts_forks = true;
	return 0;
}

static int make_directory(struct agent_cgroups *all, uint64_t id_bits)
{
	/* Guest root may have taken the name, or removed the parent. */
	for (bool repaired = false;;) {
		if (!mkdirat(all->root_fd, path_of(++all->last_id | id_bits).text, 0755))
			return 0;
		if (errno == EEXIST)
			continue;
		if (errno != ENOENT || repaired)
			return -errno;
		make_parent(all);
		repaired = true;
	}
}

static pid_t fork_into(struct agent_cgroups *all, struct agent_cgroup *cgroup, uint64_t id_bits)
{
	*cgroup = AGENT_NO_CGROUP;
	if (all->root_fd < 0) {
		pid_t pid = fork();

		return pid < 0 ? -errno : pid;
	}

	int rc = make_directory(all, id_bits);

	if (rc)
		return rc;
	cgroup->id = all->last_id | id_bits;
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

pid_t agent_cgroup_fork(struct agent_cgroups *all, struct agent_cgroup *cgroup)
{
	return fork_into(all, cgroup, 0);
}

pid_t agent_cgroup_fork_exempt(struct agent_cgroups *all, struct agent_cgroup *cgroup)
{
	if (!all->pids_max)
		return fork_into(all, cgroup, 0);

	pid_t pid = fork_into(all, cgroup, EXEMPT);

	if (pid > 0)
		write_number(cgroup->dir_fd, "memory.max", all->memory_ceiling);
	return pid;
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

uint64_t agent_cgroup_forks_refused(const struct agent_cgroup *cgroup)
{
	return read_counter_at(cgroup, "pids.events", "max ");
}

uint64_t agent_cgroup_cpu_us(const struct agent_cgroup *cgroup)
{
	return read_counter(cgroup->cpu_fd, "usage_usec ");
}

uint64_t agent_cgroup_peak_bytes(const struct agent_cgroup *cgroup)
{
	return read_counter(cgroup->peak_fd, "");
}
