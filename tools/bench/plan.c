/* Runs the chosen scenarios with the chosen workloads. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "tools/bench/report.h"
#include "tools/bench/supervise.h"
#include "vmm/base/fd.h"
#include "vmm/client/checkpoint.h"

#define NOT_FOUND 127
/* Python costs many times what `true` does. */
#define HEAVY_RUN_SHARE 4

struct run_state {
	const char *image;
	uint64_t runs;
	struct workload chosen[WORKLOAD_COUNT];
	char snapshot[WORKLOAD_COUNT][NAME_BYTES];
	uint64_t ready, unusable; /* a bit for each workload */
	json_t *report;
	bool shows_progress;
};

static int snapshot_workload(struct bench *bench, const char *name, struct err *err)
{
	struct checkpoint checkpoint;
	struct sandbox sandbox;
	struct dialer dialer = sandbox_dialer(&sandbox);
	int rc = bench_create(bench, &sandbox, err);

	if (rc || (rc = bench->workload->prepare(&dialer, err)))
		return rc;
	usleep(SETTLE_US);
	rc = checkpoint_take(&sandbox, name, HOLD_NONE, &checkpoint, err);
	return rc ? rc : sandbox_remove(&sandbox, err);
}

/* Makes its snapshot if it needs one, and sees that it runs. */
static int prepare_workload(struct bench *bench, struct err *err)
{
	const struct workload *workload = bench->workload;
	const char *const words[] = {"run", bench->from, NULL};
	struct child child = {0};
	int rc = 0;

	if (workload->image &&
	    !store_reference_id(&bench->client.store, store_path("images", workload->image).text))
		return err_set(err, ESKIPPED, "there is no image named %s (make bench imports one)",
			       workload->image);
	bench->from = bench->image;
	if (workload->prepare)
		rc = snapshot_workload(bench, words[1], err);
	if (!rc)
		rc = vmm_call(bench, words, true, bench->command, &child, err);
	if (child.status == NOT_FOUND)
		return err_set(err, ESKIPPED, "image %s has no %s", bench->image,
			       bench->command[0]);
	if (!rc)
		await_teardown();
	return rc;
}

static void choose_workload(struct bench *bench, struct run_state *state, size_t index)
{
	const struct workload *workload = &state->chosen[index];

	snprintf(state->snapshot[index], NAME_BYTES, "bench-workload-%zu", index);
	bench->workload = workload;
	bench->command = workload->command;
	bench->image = workload->image ? workload->image : state->image;
	bench->from = workload->prepare ? state->snapshot[index] : bench->image;
	bench->runs = index ? max_u64(state->runs / HEAVY_RUN_SHARE, 1) : state->runs;
}

/* Returns an error only for an interruption. Any other goes in the report. */
static int run_one(struct bench *bench, struct run_state *state, size_t workload, struct err *err)
{
	json_t *results = json_object_get(state->report, "results");
	uint64_t bit = 1ULL << workload;
	int rc = 0;

	choose_workload(bench, state, workload);
	if (state->shows_progress)
		fprintf(stderr, "measuring %s (%s)\n", bench->scenario->name,
			bench->workload->name);
	if (workload && !(state->ready & bit)) {
		rc = supervise(bench, prepare_workload, results, err);
		*(rc ? &state->unusable : &state->ready) |= bit;
	}
	if (!rc)
		rc = supervise(bench, bench->scenario->measure, results, err);
	if (!rc || rc == -EINTR)
		return rc;
	report_add_omission(state->report, rc == -ESKIPPED ? "skipped" : "failed",
			    state->unusable & bit ? "every scenario" : bench->scenario->name,
			    bench->workload->name, err->text);
	if (rc != -ESKIPPED) {
		err_format_prefix(err, "%s", bench->scenario->name);
		err_report(err);
	}
	return 0;
}

static int run_all(struct bench *bench, const struct plan *plan, json_t *report, struct err *err)
{
	struct run_state state = {.image = bench->image,
				  .runs = bench->runs,
				  .report = report,
				  .shows_progress = plan->shows_progress};
	int rc = 0;

	memcpy(state.chosen, workloads, sizeof(workloads));
	if (plan->command)
		state.chosen[0] = (struct workload){.name = "command", .command = plan->command};
	for (size_t i = 0; !rc && i < scenario_count; i++) {
		uint64_t chosen = scenarios[i].flags & SCENARIO_PER_WORKLOAD ? plan->workloads : 1;

		bench->scenario = &scenarios[i];
		for (size_t j = 0; !rc && (plan->scenarios >> i & 1) && j < WORKLOAD_COUNT; j++)
			if ((chosen & ~state.unusable) >> j & 1)
				rc = run_one(bench, &state, j, err);
	}
	bench->workload = NULL;
	bench->from = NULL;
	return rc;
}

static int check_image(const struct bench *bench, const struct plan *plan, struct err *err)
{
	const struct store *store = &bench->client.store;

	if (store_reference_id(store, store_path("images", bench->image).text) ||
	    store_reference_id(store, store_path("snapshots", bench->image).text))
		return 0;
	for (size_t i = 0; i < scenario_count; i++)
		if ((plan->scenarios >> i & 1) && !(scenarios[i].flags & SCENARIO_NO_LINUX))
			return err_set(err, ENOENT,
				       "there is no image or snapshot named %.210s (choose one "
				       "with --image, or run make bench)",
				       bench->image);
	return 0;
}

int plan_run(struct bench *bench, const struct plan *plan, json_t *report, struct err *err)
{
	int rc = install_path("bin/vmm", &bench->vmm, err);

	if (rc || (rc = supervisor_begin(err)))
		return rc;
	fd_raise_limit();
	setenv(PHASES_FD_VARIABLE, PHASES_FD_TEXT, 1);
	if (!(rc = private_store_open(bench, err)) && !(rc = check_image(bench, plan, err)))
		rc = run_all(bench, plan, report, err);
	private_store_remove(bench);
	supervisor_end();
	return rc;
}
