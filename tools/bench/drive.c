#include <fcntl.h>
#include <inttypes.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tools/bench/bench.h"
#include "vmm/base/fd.h"
#include "vmm/client/checkpoint.h"

#define MAX_WORDS 256

static size_t add_words(const char **argv, size_t count, const char *const *words)
{
	while (words && *words && count < MAX_WORDS - 1)
		argv[count++] = *words++;
	argv[count] = NULL;
	return count;
}

int vmm_launch(struct bench *bench, const char *const *words, bool sized,
	       const char *const *command, struct child *child, struct err *err)
{
	const char *const machine[] = {"--mem",
				       bench->memory,
				       "--cpus",
				       bench->cpus,
				       bench->waived ? "--waive" : NULL,
				       bench->waived,
				       NULL};
	const char *argv[MAX_WORDS] = {bench->vmm.text};
	int output[2] = {-1, -1}, phases[2] = {-1, -1};
	posix_spawn_file_actions_t actions;
	size_t count = add_words(argv, add_words(argv, 1, words), sized ? machine : NULL);

	if (command)
		add_words(argv, add_words(argv, count, (const char *const[]){"--", NULL}), command);

	int rc = pipe2(output, O_CLOEXEC) || pipe2(phases, O_CLOEXEC | O_NONBLOCK) ? errno : 0;

	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_adddup2(&actions, output[1], STDOUT_FILENO);
	posix_spawn_file_actions_adddup2(&actions, phases[1], PHASES_FD);
	if (!rc)
		rc = posix_spawn(&child->pid, argv[0], &actions, NULL, (char *const *)argv,
				 environ);
	posix_spawn_file_actions_destroy(&actions);
	fd_close(&output[1]);
	fd_close(&phases[1]);
	child->output = output[0];
	child->timings = phases[0];
	return rc ? err_sys(err, rc, "cannot run %s", argv[0]) : 0;
}

int vmm_finish(struct child *child, char *line, size_t capacity, struct err *err)
{
	SCOPED_BUF output = {0};
	int rc = fd_read_to_end(child->output, &output, GIB);
	int status = 0;

	fd_close(&child->output);
	waitpid(child->pid, &status, 0);
	if (read(child->timings, &child->phases, sizeof(child->phases)) != sizeof(child->phases))
		child->phases = (struct phases){0};
	fd_close(&child->timings);
	buf_append(&output, "\n", 2);
	child->status = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
	if (rc || status || output.failed)
		return err_set(err, ECHILD, "a run failed with status %d, so nothing is reported",
			       child->status);
	snprintf(line, capacity, "%.*s", (int)strcspn((char *)output.data, "\n"), output.data);
	return 0;
}

int vmm_call(struct bench *bench, const char *const *words, bool sized, const char *const *command,
	     struct child *child, struct err *err)
{
	int rc = vmm_launch(bench, words, sized, command, child, err);

	return rc ? rc : vmm_finish(child, NULL, 0, err);
}

void await_teardown(void)
{
	while (wait(NULL) > 0)
		continue;
}

uint64_t cpu_ns_of_children(void)
{
	struct rusage used = {0};

	getrusage(RUSAGE_CHILDREN, &used);
	return (uint64_t)(used.ru_utime.tv_sec + used.ru_stime.tv_sec) * NS_PER_S +
	       (uint64_t)(used.ru_utime.tv_usec + used.ru_stime.tv_usec) * 1000;
}

uint64_t fewer_runs(const struct bench *bench, uint64_t share)
{
	return max_u64(bench->runs / share, 1);
}

int bench_create(struct bench *bench, struct sandbox *sandbox, struct err *err)
{
	char id[SANDBOX_ID_BYTES];
	struct child child;
	/* The lifetime is for a benchmark that is killed outright. */
	int rc =
		vmm_launch(bench, (const char *const[]){"create", "--ttl", "1h", bench->from, NULL},
			   true, NULL, &child, err);

	if (rc || (rc = vmm_finish(&child, id, sizeof(id), err)))
		return rc;
	return sandbox_find(&bench->client, id, sandbox, err);
}

int bench_exec(struct sandbox *sandbox, const char *const *argv, struct err *err)
{
	struct dialer dialer = sandbox_dialer(sandbox);

	return guest_exec(&dialer, argv, NULL, err);
}

int bench_dirty(struct sandbox *sandbox, uint64_t bytes, uint64_t round, struct err *err)
{
	char count[32], seek[32];

	snprintf(count, sizeof(count), "count=%" PRIu64,
		 (uint64_t)(round_up(bytes, PAGE_BYTES) / PAGE_BYTES));
	snprintf(seek, sizeof(seek), "seek=%" PRIu64,
		 (uint64_t)(round * round_up(bytes, PAGE_BYTES) / PAGE_BYTES));
	return bench_exec(sandbox,
			  (const char *const[]){"dd", "if=/dev/urandom", "of=/dev/shm/bench",
						"bs=4096", count, seek, "conv=notrunc", NULL},
			  err);
}

int bench_snapshot(struct bench *bench, struct sandbox *sandbox, const char **name,
		   uint64_t *sealed_bytes, struct err *err)
{
	struct checkpoint checkpoint;
	size_t start = bench->snapshots.len;

	buf_printf(&bench->snapshots, "bench-%s-%zu%c", sandbox->id, start, '\0');
	if (bench->snapshots.failed)
		return err_sys(err, ENOMEM, "cannot name a snapshot");
	*name = (const char *)bench->snapshots.data + start;

	int rc = checkpoint_take(sandbox, *name, HOLD_NONE, &checkpoint, err);

	*sealed_bytes = checkpoint.sealed_bytes;
	if (rc)
		bench->snapshots.len = start;
	return rc;
}

void bench_clean_up(struct bench *bench, struct sandbox *sandbox)
{
	const char *names = (const char *)bench->snapshots.data;
	struct err ignored; /* the failure that matters has been reported, or will be */

	ignore_failure(sandbox_remove(sandbox, &ignored));
	for (size_t at = 0; at < bench->snapshots.len;) {
		const char *words[MAX_WORDS / 2] = {"snapshot", "rm"};
		struct child child;

		for (size_t count = 2; count + 1 < ARRAY_LEN(words) && at < bench->snapshots.len;
		     count++) {
			words[count] = names + at;
			at += strlen(names + at) + 1;
		}
		ignore_failure(vmm_call(bench, words, false, NULL, &child, &ignored));
	}
	buf_free(&bench->snapshots);
}
