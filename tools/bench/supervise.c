/* Each scenario runs in a process of its own, so that one's failure leaves the next a clean host.
 */
#include "tools/bench/supervise.h"

#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "vmm/base/fd.h"

static sigset_t awaited, former_mask;
static int interruption;

/* Returns a signal that asks for an end, or 0 once `child` has ended. */
static int await_child(pid_t child, int *status)
{
	for (;;) {
		int signal = sigwaitinfo(&awaited, NULL);

		if (signal > 0 && signal != SIGCHLD)
			return signal;
		if (waitpid(child, status, WNOHANG) == child)
			return 0;
	}
}

static void die_of(int signal)
{
	sigprocmask(SIG_SETMASK, &former_mask, NULL);
	raise(signal);
	_exit(128 + signal);
}

int supervisor_begin(struct err *err)
{
	static const int endings[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGPIPE};
	struct sigaction action;
	int status = 0;

	signal(SIGCHLD, SIG_DFL);
	sigemptyset(&awaited);
	sigaddset(&awaited, SIGCHLD);
	for (size_t i = 0; i < ARRAY_LEN(endings); i++)
		if (!sigaction(endings[i], NULL, &action) && action.sa_handler != SIG_IGN)
			sigaddset(&awaited, endings[i]);
	sigprocmask(SIG_BLOCK, &awaited, &former_mask);

	pid_t supervisor = fork();

	if (supervisor < 0)
		return err_sys(err, errno, "cannot start the benchmark");
	if (!supervisor) {
		prctl(PR_SET_PDEATHSIG, SIGTERM);
		prctl(PR_SET_CHILD_SUBREAPER, 1);
		return 0;
	}
	for (int signal; (signal = await_child(supervisor, &status));)
		kill(supervisor, signal);
	if (WIFSIGNALED(status))
		die_of(WTERMSIG(status));
	_exit(WEXITSTATUS(status));
}

void supervisor_end(void)
{
	if (interruption)
		die_of(interruption);
	sigprocmask(SIG_SETMASK, &former_mask, NULL);
}

/* waitid knows only children, and an unreaped child's id cannot pass to another process. */
static void kill_children(void)
{
	DIR *processes = opendir("/proc");

	for (struct dirent *entry; processes && (entry = readdir(processes));) {
		pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
		siginfo_t ignored;

		if (pid > 0 &&
		    !waitid(P_PID, (id_t)pid, &ignored, WEXITED | WNOHANG | WNOWAIT | __WALL))
			kill(pid, SIGKILL);
	}
	if (processes)
		closedir(processes);
}

/* A child's own children become ours as it dies. */
static void end_descendants(void)
{
	for (kill_children(); waitpid(-1, NULL, __WALL) > 0; kill_children())
		while (waitpid(-1, NULL, __WALL | WNOHANG) > 0)
			continue;
}

struct verdict {
	int rc;
	struct err err;
};

static _Noreturn void work(struct bench *bench, int (*job)(struct bench *bench, struct err *err),
			   int answer)
{
	json_t *summaries = json_array();
	struct verdict verdict = {0};

	sigprocmask(SIG_SETMASK, &former_mask, NULL);
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	/* Keepers then end as children of this process, so that their teardown can be waited for.
	 */
	prctl(PR_SET_CHILD_SUBREAPER, 1);
	verdict.rc = job(bench, &verdict.err);
	results_collect(bench, summaries);
	_exit(fd_write_all(answer, &verdict, sizeof(verdict)) || json_dumpfd(summaries, answer, 0));
}

static int take_answer(int answer, json_t *summaries, struct err *err)
{
	struct verdict verdict;
	json_t *found = NULL;

	if (fd_pread_all(answer, &verdict, sizeof(verdict), 0) ||
	    lseek(answer, sizeof(verdict), SEEK_SET) < 0 || !(found = json_loadfd(answer, 0, NULL)))
		return err_set(err, EPROTO, "the scenario's process ended without its figures");
	if (!verdict.rc || verdict.rc == -ESKIPPED)
		json_array_extend(summaries, found);
	json_decref(found);
	*err = verdict.err;
	return verdict.rc;
}

int supervise(struct bench *bench, int (*job)(struct bench *bench, struct err *err),
	      json_t *summaries, struct err *err)
{
	SCOPED_FD answer = memfd_create("figures", MFD_CLOEXEC);
	pid_t worker = answer < 0 ? -1 : fork();
	int status;

	if (!worker)
		work(bench, job, answer);
	if (worker < 0)
		return err_sys(err, errno, "cannot start a scenario");
	interruption = await_child(worker, &status);
	end_descendants();
	sandbox_dir_sweep(&bench->client.store);
	if (interruption)
		return err_set(err, EINTR, "interrupted");
	return take_answer(answer, summaries, err);
}
