/* The ways from a request to a command's result. */
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "tools/bench/bench.h"

#define BOOT_RUN_SHARE 5
#define RUN_FROM(from) ((const char *const[]){"run", from, NULL})

static const char *const phase_names[PHASE_COUNT] = {
	[PHASE_PROGRAM] = "launch the program", [PHASE_KEEPER] = "fork the keeper",
	[PHASE_STORE] = "open the snapshot",    [PHASE_JAIL] = "start and jail the monitor",
	[PHASE_RING] = "set up the ring",       [PHASE_MONITOR] = "hand over",
	[PHASE_MEMORY] = "map memory",          [PHASE_VM] = "create the VM",
	[PHASE_DEVICES] = "wire the devices",   [PHASE_STATE] = "load state, start threads",
	[PHASE_WAKE] = "wake the guest",        [PHASE_COMMAND] = "run the command",
};

static int finish_run(struct child *child, struct err *err)
{
	int rc = vmm_finish(child, NULL, 0, err);

	if (!rc && !child->phases.ended_ns[PHASE_COMMAND])
		return err_set(err, EPROTO, "vmm run did not report its phases");
	return rc;
}

struct timed_run {
	uint64_t began, exited;
	struct phases phases;
};

static int run_once(struct bench *bench, const char *const *words, struct timed_run *run,
		    struct err *err)
{
	struct child child;

	run->began = monotonic_ns();

	int rc = vmm_launch(bench, words, true, bench->command, &child, err);

	if (rc || (rc = finish_run(&child, err)))
		return rc;
	run->exited = monotonic_ns();
	run->phases = child.phases;
	return 0;
}

/* `names` has the phases to show. Each takes in those before it that have no name. */
static void add_run(struct result *result, const struct timed_run *run,
		    const char *const names[PHASE_COUNT])
{
	uint64_t previous = run->began;

	result_add(result, "launch to exit", run->exited - run->began);
	for (int phase = 0; phase < PHASE_COUNT; phase++) {
		/* Where processes overlap, the time goes to the earlier step. */
		uint64_t ended = max_u64(previous, run->phases.ended_ns[phase]);

		if (!names[phase])
			continue;
		result_add(result, names[phase], ended - previous);
		previous = ended;
	}
	result_add(result, "exit", run->exited - previous);
}

int restore_once(struct bench *bench, const char *const *words, struct result *result,
		 struct err *err)
{
	struct timed_run run;
	int rc = run_once(bench, words, &run, err);

	if (rc)
		return rc;
	await_teardown();

	uint64_t gone = monotonic_ns();

	add_run(result, &run, phase_names);
	result_add(result, "afterwards: teardown", gone - run.exited);
	return 0;
}

static int discard_template(void *context, const char *name)
{
	const struct store *store = context;

	return unlinkat(store->dir, store_path("templates", name).text, 0) ? -errno : 0;
}

/* With their files, which the next boot would otherwise collect, and flush for. */
static int discard_templates(struct bench *bench, struct err *err)
{
	struct store *store = &bench->client.store;
	struct child child;
	int rc = store_each(store, "templates", discard_template, store);

	if (rc)
		return err_sys(err, rc, "cannot discard a template in %s", store->path);
	return vmm_call(bench, (const char *const[]){"gc", NULL}, false, NULL, &child, err);
}

int boot_measure(struct bench *bench, struct err *err)
{
	static const char *const names[PHASE_COUNT] = {
		[PHASE_KEEPER] = "boot, and keep a template",
		[PHASE_WAKE] = "restore the template",
		[PHASE_COMMAND] = "run the command",
	};
	struct store *store = &bench->client.store;
	struct result *result = result_begin(bench, NULL);

	if (!store_reference_id(store, store_path("images", bench->image).text))
		return err_set(err, ESKIPPED, "%s is not an image", bench->image);
	/* The first only fills the page cache. */
	for (uint64_t i = 0; i <= fewer_runs(bench, BOOT_RUN_SHARE); i++) {
		struct timed_run run;
		int rc = discard_templates(bench, err);
		uint64_t cpu_ns = cpu_ns_of_children();

		usleep(SETTLE_US);
		if (rc || (rc = run_once(bench, RUN_FROM(bench->image), &run, err)))
			return rc;
		await_teardown();
		if (!i)
			continue;
		add_run(result, &run, names);
		result_add(result, "CPU used, with teardown", cpu_ns_of_children() - cpu_ns);
	}
	return 0;
}

int pooled_once(struct bench *bench, const char *const *words, struct result *result,
		struct err *err)
{
	static const char *const names[PHASE_COUNT] = {
		[PHASE_PROGRAM] = "launch the program",
		[PHASE_STATE] = "claim a sandbox",
		[PHASE_WAKE] = "wake the guest",
		[PHASE_COMMAND] = "run the command",
	};
	struct timed_run run;
	int rc = run_once(bench, words, &run, err);

	/* A claimed sandbox spends no time between these two. */
	if (!rc && run.phases.ended_ns[PHASE_VM] > run.phases.ended_ns[PHASE_STORE])
		return err_set(err, EPROTO, "vmm run took nothing from the pool");
	if (!rc && result)
		add_run(result, &run, names);
	return rc;
}

int pool_measure(struct bench *bench, struct err *err)
{
	const char *const fill[] = {"pool", bench->from, "--min", "2", "--max", "2", NULL};
	struct result *result = result_begin(bench, NULL);
	struct child child;

	for (uint64_t i = 0; i <= bench->runs; i++) {
		int rc = vmm_call(bench, fill, true, NULL, &child,
				  err); /* returns when it is full */

		usleep(SETTLE_US);
		if (rc || (rc = pooled_once(bench, RUN_FROM(bench->from), i ? result : NULL, err)))
			return rc;
	}
	return vmm_call(bench, (const char *const[]){"pool", "rm", bench->from, NULL}, false, NULL,
			&child, err);
}

static int time_execs(struct bench *bench, struct sandbox *sandbox, struct result *result,
		      const char *series, bool apart, struct err *err)
{
	for (uint64_t run = 0; run < (apart ? bench->runs : fewer_runs(bench, 2)); run++) {
		if (apart)
			usleep(SETTLE_US);

		uint64_t began = monotonic_ns();
		int rc = bench_exec(sandbox, bench->command, err);

		if (rc)
			return rc;
		result_add(result, series, monotonic_ns() - began);
	}
	return 0;
}

int exec_measure(struct bench *bench, struct err *err)
{
	struct result *result = result_begin(bench, NULL);
	struct sandbox sandbox;
	int rc = bench_create(bench, &sandbox, err);

	if (rc)
		return rc;
	if (!(rc = bench_exec(&sandbox, bench->command, err)) &&
	    !(rc = time_execs(bench, &sandbox, result, "request to result", true, err)))
		rc = time_execs(bench, &sandbox, result, "the same, with no pause between", false,
				err);
	bench_clean_up(bench, &sandbox);
	return rc;
}

static int time_crowd(struct bench *bench, struct child *children, uint64_t count,
		      struct result *result, struct err *err)
{
	uint64_t began = monotonic_ns();
	int rc = 0;

	for (uint64_t i = 0; !rc && i < count; i++)
		rc = vmm_launch(bench, RUN_FROM(bench->from), true, bench->command, &children[i],
				err);
	for (uint64_t i = 0; !rc && i < count; i++)
		if (!(rc = finish_run(&children[i], err)))
			result_add(result, "first launch to each result",
				   children[i].phases.ended_ns[PHASE_COMMAND] - began);
	if (rc)
		return rc;

	uint64_t all = monotonic_ns() - began;

	result_add(result, "first launch to last exit", all);
	result_add(result, "the same, for each sandbox", all / count);
	await_teardown();
	return 0;
}

int crowd_measure(struct bench *bench, struct err *err)
{
	struct timed_run first; /* boots the image, if need be */
	int rc = run_once(bench, RUN_FROM(bench->from), &first, err);

	await_teardown();
	for (size_t i = 0; !rc && i < bench->at_once.count; i++) {
		uint64_t count = bench->at_once.value[i];
		struct result *result = result_begin(bench, "%" PRIu64 " at once", count);
		struct child *children = calloc(count, sizeof(*children));

		if (!children)
			return err_sys(err, ENOMEM, "cannot start %s", result->variant);
		for (uint64_t round = 0; !rc && round < fewer_runs(bench, count); round++) {
			usleep(SETTLE_US);
			rc = time_crowd(bench, children, count, result, err);
		}
		free(children);
	}
	return rc;
}
