#include "guest/hooks.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "guest/path.h"
#include "guest/program.h"
#include "vmm/base/fd.h"

static int is_visible(const struct dirent *entry)
{
	return entry->d_name[0] != '.';
}

static bool folder_has_entries(const char *folder)
{
	DIR *dir = opendir(folder);
	struct dirent *entry = NULL;

	if (!dir)
		return false;
	while ((entry = readdir(dir)) && !is_visible(entry))
		continue;

	bool found = entry != NULL;

	closedir(dir);
	return found;
}

static void run_hook(char *path)
{
	char *env[] = {AGENT_DEFAULT_PATH, "HOME=/root", "USER=root", AGENT_DEFAULT_LANG, NULL};
	struct stat file;
	int status;

	if (stat(path, &file) || !S_ISREG(file.st_mode) || !(file.st_mode & 0111))
		return;

	pid_t pid = fork();

	if (!pid) {
		execve(path, (char *[]){path, NULL}, env);
		_exit(1);
	}
	if (pid < 0 || waitpid(pid, &status, 0) < 0 || status)
		dprintf(STDERR_FILENO, "vmm-hooks: %s failed\n", path);
}

static _Noreturn void run_all(const char *folder)
{
	struct dirent **entries;
	char path[PATH_MAX];

	fd_close_others(NULL, 0);
	setsid();
	agent_unblock_signals();

	int count = scandir(folder, &entries, is_visible, alphasort);

	for (int i = 0; i < count; i++)
		if (!agent_path_join(path, folder, entries[i]->d_name))
			run_hook(path);
	_exit(0);
}

static void end_run(struct agent_hooks *hooks)
{
	agent_child_forget(hooks->events, &hooks->runner);
	agent_timer_set(hooks->events, &hooks->timer, 0);
	agent_cgroup_retire(hooks->cgroups, &hooks->cgroup);
	hooks->done(hooks);
}

static void runner_exited(struct agent_child *child, int status)
{
	(void)status;
	end_run(CONTAINER_OF(child, struct agent_hooks, runner));
}

void agent_hooks_abort(struct agent_hooks *hooks)
{
	if (hooks->runner.pid) {
		agent_cgroup_kill(&hooks->cgroup, hooks->runner.pid);
		end_run(hooks);
	}
}

static void deadline_passed(struct agent_timer *timer)
{
	agent_hooks_abort(CONTAINER_OF(timer, struct agent_hooks, timer));
	/* From a child: the console can be stopped, and the agent must not wait for it. */
	if (!fork()) {
		fd_close_others(NULL, 0);
		dprintf(STDERR_FILENO,
			"vmm-hooks: the wake-up hooks took too long, and were killed\n");
		_exit(0);
	}
}

bool agent_hooks_start(struct agent_hooks *hooks)
{
	if (!folder_has_entries(hooks->folder))
		return false;

	/* Commands that hold every process slot must not keep the hooks from running. */
	pid_t pid = agent_cgroup_fork_exempt(hooks->cgroups, &hooks->cgroup);

	if (!pid)
		run_all(hooks->folder);
	if (pid < 0)
		return false;
	hooks->runner.exited = runner_exited;
	hooks->timer.fire = deadline_passed;
	agent_child_watch(hooks->events, &hooks->runner, pid);
	agent_timer_after(hooks->events, &hooks->timer, hooks->deadline_ms);
	return true;
}
