#include "tools/bench/probe.h"

#include <unistd.h>

#include "vmm/base/text.h"

#define MAX_FLOOR_WORDS 250
/* For what no process can wait for: a flush, or the kernel taking namespaces down. */
#define PAUSE_US 100000

/* Launched and awaited by the same code as `vmm run`. */
static int floor_once(const struct bench *bench, const struct probe *probe, bool logged,
		      struct result *result, struct err *err)
{
	const char *text = (const char *)probe->floor_words.data;
	const char *words[MAX_FLOOR_WORDS + 1] = {logged ? "1" : "0"};
	struct bench floor = *bench;
	struct child child;
	size_t count = 1;

	floor.vmm = probe->floor;
	for (size_t at = 0; at < probe->floor_words.len; at += strlen(text + at) + 1) {
		if (count == MAX_FLOOR_WORDS)
			return err_set(err, E2BIG, "the probe's snapshot is in too many pieces");
		words[count++] = text + at;
	}
	usleep(PAUSE_US);

	uint64_t began = monotonic_ns();
	int rc = vmm_call(&floor, words, false, NULL, &child, err);

	if (rc)
		return rc;
	result_add(result, "launch to exit", monotonic_ns() - began);
	await_teardown();
	return 0;
}

/* In turns, so that whatever else the host is doing weighs on both alike. */
static int measure_starts(struct bench *bench, struct probe *probe, struct err *err)
{
	const char *const words[] = {"run", "--kernel", probe->kernel.text, PROBE_IMAGE, NULL};
	struct result *floor = result_begin(bench, "floor");
	struct result *logged = result_begin(bench, "floor with a dirty log");
	struct result *ours = result_begin(bench, "restore");
	struct child child;
	int rc = vmm_call(bench, words, true, bench->command, &child, err); /* boots it */

	if (rc)
		return rc;
	await_teardown();
	floor->subject = logged->subject = "floor";
	floor->dirty_bytes = logged->dirty_bytes = ours->dirty_bytes = bench->pages * PAGE_BYTES;
	rc = probe_aim_floor(bench, probe, err);
	for (uint64_t run = 0; !rc && run < bench->runs; run++) {
		if ((rc = floor_once(bench, probe, false, floor, err)) ||
		    (rc = floor_once(bench, probe, true, logged, err)))
			break;
		usleep(PAUSE_US);
		rc = restore_once(bench, words, ours, err);
	}
	return rc;
}

static int measure_pool(struct bench *bench, const struct probe *probe, struct err *err)
{
	const char *const run[] = {"run", "--kernel", probe->kernel.text, PROBE_IMAGE, NULL};
	const char *const fill[] = {"pool",      "--kernel", probe->kernel.text,
				    PROBE_IMAGE, "--min",    "2",
				    "--max",     "2",        NULL};
	struct result *result = result_begin(bench, "pooled");
	struct child child;

	result->dirty_bytes = bench->pages * PAGE_BYTES;
	for (uint64_t i = 0; i < bench->runs; i++) {
		int rc = vmm_call(bench, fill, true, NULL, &child, err); /* returns when full */

		usleep(PAUSE_US);
		if (rc || (rc = pooled_once(bench, run, result, err)))
			return rc;
	}
	return vmm_call(bench, (const char *const[]){"pool", "rm", PROBE_IMAGE, NULL}, false, NULL,
			&child, err);
}

static int exec_once(struct bench *bench, struct sandbox *sandbox, const char *base,
		     struct result *result, struct err *err)
{
	uint64_t began = monotonic_ns();
	int rc = bench_exec(sandbox, bench->command, err);

	(void)base;
	result_add(result, "request to result", monotonic_ns() - began);
	return rc;
}

static const struct operation {
	const char *name;
	operation_fn *once;
} operations[] = {
	{"exec", exec_once},
	{"checkpoint", checkpoint_once},
	{"rollback", rollback_once},
	{"fork", fork_once},
};

static int create(struct bench *bench, const struct probe *probe, struct sandbox *sandbox,
		  struct err *err)
{
	const char *const words[] = {"create",           "--ttl",     "1h", "--kernel",
				     probe->kernel.text, PROBE_IMAGE, NULL};
	char id[SANDBOX_ID_BYTES];
	struct child child;
	int rc = vmm_launch(bench, words, true, NULL, &child, err);

	if (rc || (rc = vmm_finish(&child, id, sizeof(id), err)))
		return rc;
	return sandbox_find(&bench->client, id, sandbox, err);
}

/* On a sandbox that has one checkpoint, and has dirtied its pages since. */
static int measure_operation(struct bench *bench, const struct probe *probe,
			     const struct operation *operation, struct err *err)
{
	struct result *result = result_begin(bench, "%s", operation->name);
	char base[NAME_BYTES];
	struct sandbox sandbox;
	const char *name;
	uint64_t sealed;
	int rc = create(bench, probe, &sandbox, err);

	if (rc)
		return rc;
	result->dirty_bytes = bench->pages * PAGE_BYTES;
	if (!(rc = bench_snapshot(bench, &sandbox, &name, &sealed, err)))
		text_copy(base, sizeof(base), name);
	for (uint64_t run = 0; !rc && run < bench->runs; run++) {
		usleep(PAUSE_US);
		if (!(rc = bench_exec(&sandbox, bench->command, err)))
			rc = operation->once(bench, &sandbox, base, result, err);
	}
	bench_clean_up(bench, &sandbox);
	return rc;
}

int probe_measure(struct bench *bench, struct err *err)
{
	static const char *const only_true[] = {"true", NULL};
	const char *const *command = bench->command;
	struct probe probe = {0};

	if (access("/dev/kvm", R_OK | W_OK))
		return err_set(err, ESKIPPED, "it needs /dev/kvm");

	int rc = probe_prepare(bench, &probe, err);

	bench->command = only_true;
	if (!rc)
		rc = measure_starts(bench, &probe, err);
	if (!rc)
		rc = measure_pool(bench, &probe, err);
	for (size_t i = 0; !rc && i < ARRAY_LEN(operations); i++)
		rc = measure_operation(bench, &probe, &operations[i], err);
	bench->command = command;
	buf_free(&probe.floor_words);
	return rc;
}
