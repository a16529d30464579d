/* Operations on a sandbox that has run for a while, or on its snapshots. */
#include <unistd.h>

#include "tools/bench/bench.h"
#include "vmm/base/text.h"
#include "vmm/client/checkpoint.h"

static int run_restore(struct bench *bench, struct sandbox *sandbox, const char *base,
		       struct result *result, struct err *err)
{
	(void)sandbox;
	return restore_once(bench, (const char *const[]){"run", base, NULL}, result, err);
}

int checkpoint_once(struct bench *bench, struct sandbox *sandbox, const char *base,
		    struct result *result, struct err *err)
{
	const char *name;
	uint64_t began = monotonic_ns();
	int rc = bench_snapshot(bench, sandbox, &name, &result->sealed_bytes, err);

	(void)base;
	result_add(result, "request to reply", monotonic_ns() - began);
	return rc;
}

/* Times the first command in a sandbox that has just become ready. */
static int time_command(struct bench *bench, struct sandbox *sandbox, uint64_t began,
			const char *headline, const char *readiness, struct result *result,
			struct err *err)
{
	uint64_t ready = monotonic_ns();
	int rc = bench_exec(sandbox, bench->command, err);
	uint64_t ended = monotonic_ns();

	result_add(result, headline, (readiness ? ended : ready) - began);
	if (readiness)
		result_add(result, readiness, ready - began);
	result_add(result, readiness ? "run the command" : "afterwards: first command",
		   ended - ready);
	return rc;
}

int rollback_once(struct bench *bench, struct sandbox *sandbox, const char *base,
		  struct result *result, struct err *err)
{
	uint64_t began = monotonic_ns();
	int rc = sandbox_rollback(sandbox, base, err);

	return rc ? rc : time_command(bench, sandbox, began, "request to reply", NULL, result, err);
}

static int call_on(struct bench *bench, const char *verb, const struct sandbox *sandbox,
		   char line[SANDBOX_ID_BYTES], struct result *result, struct err *err)
{
	struct child child;
	int rc = vmm_launch(bench, (const char *const[]){verb, sandbox->id, NULL}, false, NULL,
			    &child, err);

	if (rc || (rc = vmm_finish(&child, line, SANDBOX_ID_BYTES, err)))
		return rc;
	result->ring_ns = child.phases.ended_ns[PHASE_RING] - child.phases.ended_ns[PHASE_JAIL];
	return 0;
}

int fork_once(struct bench *bench, struct sandbox *sandbox, const char *base, struct result *result,
	      struct err *err)
{
	uint64_t began = monotonic_ns();
	char id[SANDBOX_ID_BYTES];
	struct sandbox child;
	struct err ignored; /* it has a lifetime */
	int rc = call_on(bench, "fork", sandbox, id, result, err);

	(void)base;
	if (rc || (rc = sandbox_find(&bench->client, id, &child, err)))
		return rc;
	rc = time_command(bench, &child, began, "launch to first result", "vmm fork", result, err);
	result_add(result, "of which: set up the ring", result->ring_ns);
	began = monotonic_ns();
	ignore_failure(sandbox_remove(&child, &ignored));
	result_add(result, "afterwards: end VM and ring", monotonic_ns() - began);
	return rc;
}

static int run_resume(struct bench *bench, struct sandbox *sandbox, const char *base,
		      struct result *result, struct err *err)
{
	char line[SANDBOX_ID_BYTES];
	uint64_t asked = monotonic_ns();
	int rc = call_on(bench, "pause", sandbox, line, result, err);
	uint64_t began = monotonic_ns();

	(void)base;
	if (rc || (rc = call_on(bench, "resume", sandbox, line, result, err)))
		return rc;
	rc = time_command(bench, sandbox, began, "launch to first result", "vmm resume", result,
			  err);
	result_add(result, "beforehand: vmm pause", began - asked);
	return rc;
}

struct operation {
	uint64_t least_depth, default_depth;
	operation_fn *run;
};

/* Each level dirties pages of its own, so that none of its layers is hidden by a later one. */
static int build_chain(struct bench *bench, struct sandbox *sandbox, const struct result *result,
		       char base[NAME_BYTES], struct err *err)
{
	for (uint64_t level = 0; level < result->depth; level++) {
		const char *name;
		uint64_t sealed;
		int rc = bench_dirty(sandbox, result->dirty_bytes, level, err);

		if (rc || (rc = bench_snapshot(bench, sandbox, &name, &sealed, err)))
			return rc;
		text_copy(base, NAME_BYTES, name);
	}
	return 0;
}

static int measure_one(struct bench *bench, const struct operation *operation,
		       struct result *result, struct err *err)
{
	bool needs_sandbox = operation->run != run_restore;
	char base[NAME_BYTES];
	struct sandbox sandbox;
	int rc = bench_create(bench, &sandbox, err); /* which also boots the image, if need be */

	if (rc)
		return rc;
	text_copy(base, sizeof(base), bench->from);
	rc = build_chain(bench, &sandbox, result, base, err);
	if (!rc && !needs_sandbox)
		rc = sandbox_remove(&sandbox, err);
	if (!rc && !needs_sandbox)
		await_teardown();
	for (uint64_t run = 0; !rc && run < bench->runs; run++) {
		usleep(SETTLE_US);
		if (needs_sandbox)
			rc = bench_dirty(&sandbox, result->dirty_bytes, result->depth, err);
		if (!rc)
			rc = operation->run(bench, &sandbox, base, result, err);
	}
	bench_clean_up(bench, &sandbox);
	return rc;
}

static int measure_each(struct bench *bench, const struct operation *operation, struct err *err)
{
	struct values usual = {1, {operation->default_depth}};
	const struct values *depths = bench->depth.count ? &bench->depth : &usual;
	int rc = 0;

	for (size_t i = 0; !rc && i < depths->count * bench->dirty.count; i++) {
		uint64_t depth =
			max_u64(depths->value[i / bench->dirty.count], operation->least_depth);
		/* A restore from the image itself dirties nothing. */
		bool clean = !depth && !operation->default_depth;

		if (clean && i % bench->dirty.count)
			continue;

		struct result *result = result_begin(bench, NULL);

		result->depth = depth;
		result->dirty_bytes = clean ? 0 : bench->dirty.value[i % bench->dirty.count];
		rc = measure_one(bench, operation, result, err);
	}
	return rc;
}

int restore_measure(struct bench *bench, struct err *err)
{
	return measure_each(bench, &(struct operation){0, 0, run_restore}, err);
}

int checkpoint_measure(struct bench *bench, struct err *err)
{
	return measure_each(bench, &(struct operation){0, 1, checkpoint_once}, err);
}

int rollback_measure(struct bench *bench, struct err *err)
{
	return measure_each(bench, &(struct operation){1, 1, rollback_once}, err);
}

int fork_measure(struct bench *bench, struct err *err)
{
	return measure_each(bench, &(struct operation){0, 1, fork_once}, err);
}

int resume_measure(struct bench *bench, struct err *err)
{
	return measure_each(bench, &(struct operation){0, 1, run_resume}, err);
}

/* Each run has a new sandbox, and so nothing that an earlier checkpoint made ready. */
static int measure_first(struct bench *bench, const struct operation *operation, struct err *err)
{
	int rc = 0;

	for (size_t i = 0; !rc && i < bench->dirty.count; i++) {
		struct result *result = result_begin(bench, NULL);

		result->dirty_bytes = bench->dirty.value[i];
		for (uint64_t run = 0; !rc && run < fewer_runs(bench, 4); run++) {
			struct sandbox sandbox;

			if ((rc = bench_create(bench, &sandbox, err)))
				break;
			usleep(SETTLE_US);
			if (!(rc = bench_dirty(&sandbox, result->dirty_bytes, 0, err)))
				rc = operation->run(bench, &sandbox, bench->from, result, err);
			bench_clean_up(bench, &sandbox);
		}
	}
	return rc;
}

int first_checkpoint_measure(struct bench *bench, struct err *err)
{
	return measure_first(bench, &(struct operation){.run = checkpoint_once}, err);
}

int first_fork_measure(struct bench *bench, struct err *err)
{
	return measure_first(bench, &(struct operation){.run = fork_once}, err);
}

static int measure_throughput(struct bench *bench, typeof(throughput_disk) *measure,
			      struct err *err)
{
	struct sandbox sandbox;
	struct dialer dialer = sandbox_dialer(&sandbox);
	int rc = bench_create(bench, &sandbox, err);

	if (rc)
		return rc;
	usleep(SETTLE_US);
	rc = measure(bench, "vmm", &dialer, err);
	bench_clean_up(bench, &sandbox);
	return rc;
}

int disk_measure(struct bench *bench, struct err *err)
{
	return measure_throughput(bench, throughput_disk, err);
}

int vsock_measure(struct bench *bench, struct err *err)
{
	return measure_throughput(bench, throughput_vsock, err);
}
