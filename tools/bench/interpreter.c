/* The same sum in a fresh sandbox, from the warm interpreter and from a new Python. */
#include <unistd.h>

#include "tools/bench/bench.h"

#define IMAGE "interpreter"
#define SUM "import numpy; print(numpy.ones(3).sum())"
#define ANSWER "3.0"
#define FRESH_RUN_SHARE 5

static int sum_once(struct bench *bench, const char *const *command, struct result *result,
		    struct err *err)
{
	struct child child;
	char line[32] = "";
	uint64_t began = monotonic_ns();
	int rc = vmm_launch(bench, (const char *const[]){"run", IMAGE, NULL}, true, command, &child,
			    err);

	if (rc || (rc = vmm_finish(&child, line, sizeof(line), err)))
		return rc;
	if (result)
		result_add(result, "launch to exit", monotonic_ns() - began);
	if (strcmp(line, ANSWER) != 0)
		return err_set(err, EPROTO, "%s gave '%s', and not " ANSWER, command[0], line);
	await_teardown();
	usleep(SETTLE_US);
	return 0;
}

/* A first run makes the template, and fills the page cache. */
static int sum_often(struct bench *bench, const char *const *command, uint64_t runs,
		     struct result *result, struct err *err)
{
	int rc = sum_once(bench, command, NULL, err);

	for (uint64_t run = 0; !rc && run < runs; run++)
		rc = sum_once(bench, command, result, err);
	return rc;
}

int interpreter_measure(struct bench *bench, struct err *err)
{
	if (!store_reference_id(&bench->client.store, store_path("images", IMAGE).text))
		return err_set(err, ESKIPPED,
			       "there is no image named " IMAGE " (make interpreter builds one)");
	bench->image = IMAGE;

	struct result *warm = result_begin(bench, INTERPRETER_WARM);
	struct result *fresh = result_begin(bench, INTERPRETER_FRESH);
	int rc = sum_often(bench, (const char *const[]){"py", SUM, NULL}, bench->runs, warm, err);

	result_note(fresh,
		    "It starts from the same template, whose page cache holds NumPy's files.");
	return rc ? rc
		  : sum_often(bench, (const char *const[]){"python3", "-c", SUM, NULL},
			      fewer_runs(bench, FRESH_RUN_SHARE), fresh, err);
}
