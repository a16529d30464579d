#include <fcntl.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "tools/bench/report.h"
#include "tools/bench/supervise.h"
#include "vmm/base/fd.h"
#include "vmm/base/text.h"

#define MAX_RUNS 100000
#define MAX_SANDBOXES 10000
#define MAX_SAVED 64

static const char usage[] =
	"Usage: vmm bench [OPTION]... [SCENARIO]... [-- COMMAND...]\n\n"
	"Measure p50 and p99, from the request to the result of COMMAND (default: true).\n"
	"Under `vmm lab --count` the figures are instructions.\n\n"
	"Scenarios (* by default; `all` is those with * or +, and every workload):\n";

static const char option_help[] =
	"\nOptions:\n"
	"      --image NAME       one that has dd (default python)\n"
	"      --mem SIZE         (default 512M)\n"
	"      --cpus N           (default 1)\n"
	"  -n, --runs N           (default 20; slow scenarios do a share of them)\n"
	"      --workload LIST    of true, python and numpy (default true)\n"
	"      --dirty SIZE,...   memory written before each checkpoint (default 1M)\n"
	"      --depth N,...      snapshots in the chain beforehand (default 1; 0 for restore)\n"
	"      --at-once N,...    for crowd (default 1,16,100)\n"
	"      --live N           for live; at least 3 (default 100)\n"
	"      --pages N          that the probe guest dirties (default 300)\n"
	"      --size SIZE        of a transfer (default 256M; in the lab, 8M for disk and vsock)\n"
	"      --waive LIST       leave parts of the jail out, to see what they cost\n"
	"      --json             print the report as JSON\n"
	"  -o, --output FILE      save it as JSON\n"
	"      --svg FILE         draw it as a chart\n"
	"      --from FILE        start from a saved report; may be repeated, and needs no "
	"scenario\n"
	"      --progress         name each scenario as it starts, even with no terminal\n\n"
	"Example:\n  vmm bench checkpoint rollback --mem 1G --dirty 1M,10M\n";

struct request {
	struct plan plan;
	const char *saved[MAX_SAVED], *output, *svg;
	size_t saved_count;
	bool all, json, help;
};

static int print_help(void)
{
	fputs(usage, stdout);
	for (const struct scenario *one = scenarios; one < scenarios + scenario_count; one++)
		printf("  %c %-20s %s\n",
		       one->flags & SCENARIO_DEFAULT  ? '*'
		       : one->flags & SCENARIO_IN_ALL ? '+'
						      : ' ',
		       one->name, one->summary);
	return fputs(option_help, stdout) < 0;
}

/* Leaves `text` whole, for the message if it is wrong. */
static int parse_values(const char *text, int (*parse)(const char *, uint64_t *),
			struct values *values)
{
	char copy[256], *rest = copy;

	values->count = 0;
	if (text_copy(copy, sizeof(copy), text))
		return -EINVAL;
	for (char *item; (item = strsep(&rest, ","));)
		if (values->count == MAX_VALUES || parse(item, &values->value[values->count++]))
			return -EINVAL;
	return 0;
}

static int parse_sandboxes(const char *text, uint64_t *count)
{
	return parse_count(text, count) || !*count || *count > MAX_SANDBOXES ? -EINVAL : 0;
}

static int parse_workload(const char *text, uint64_t *index)
{
	for (*index = 0; *index < WORKLOAD_COUNT; ++*index)
		if (!strcasecmp(workloads[*index].name, text))
			return 0;
	return -EINVAL;
}

static int choose_workloads(struct plan *plan, const char *list)
{
	struct values chosen;
	int rc = parse_values(list, parse_workload, &chosen);

	for (size_t i = 0; !rc && i < chosen.count; i++)
		plan->workloads |= 1ULL << chosen.value[i];
	return rc;
}

static uint64_t scenarios_with(unsigned flag)
{
	uint64_t found = 0;

	for (size_t i = 0; i < scenario_count; i++)
		found |= (uint64_t)((scenarios[i].flags & flag) != 0) << i;
	return found;
}

static int choose_scenario(struct request *request, const char *name)
{
	for (size_t i = 0; i < scenario_count; i++) {
		if (!strcmp(scenarios[i].name, name)) {
			request->plan.scenarios |= 1ULL << i;
			return 0;
		}
	}
	request->all = true;
	request->plan.scenarios |= scenarios_with(SCENARIO_IN_ALL);
	return strcmp(name, "all") != 0;
}

static int take_setting(int option, struct bench *bench)
{
	switch (option) {
	case 'i':
		bench->image = optarg;
		return 0;
	case 'm':
		bench->memory = optarg;
		return 0;
	case 'c':
		bench->cpus = optarg;
		return 0;
	case 'w':
		bench->waived = optarg;
		return 0;
	case 'n':
		return parse_count(optarg, &bench->runs) || !bench->runs || bench->runs > MAX_RUNS;
	case 'd':
		return parse_values(optarg, parse_size, &bench->dirty);
	case 'p':
		return parse_values(optarg, parse_count, &bench->depth);
	case 'a':
		return parse_values(optarg, parse_sandboxes, &bench->at_once);
	case 'e':
		return parse_count(optarg, &bench->pages);
	case 'l':
		/* With fewer than two alive, shared pages would count as private. */
		return parse_sandboxes(optarg, &bench->live) || bench->live < 3;
	case 's':
		if (parse_size(optarg, &bench->transfer_bytes) || !bench->transfer_bytes)
			return -EINVAL;
		bench->throughput_bytes = bench->transfer_bytes;
		return 0;
	default:
		return -EINVAL;
	}
}

static int take_option(int option, struct bench *bench, struct request *request)
{
	switch (option) {
	case 1:
		return choose_scenario(request, optarg);
	case 'W':
		return choose_workloads(&request->plan, optarg);
	case 'f':
		if (request->saved_count == MAX_SAVED)
			return -E2BIG;
		request->saved[request->saved_count++] = optarg;
		return 0;
	case 'o':
		request->output = optarg;
		return 0;
	case 'g':
		request->svg = optarg;
		return 0;
	case 'P':
		request->plan.shows_progress = true;
		return 0;
	case 'j':
		request->json = true;
		return 0;
	case 'h':
		request->help = true;
		return 0;
	default:
		return take_setting(option, bench);
	}
}

static int parse(int argc, char **argv, struct bench *bench, struct request *request,
		 struct err *err)
{
	static const struct option options[] = {
		{"image", required_argument, NULL, 'i'},
		{"mem", required_argument, NULL, 'm'},
		{"cpus", required_argument, NULL, 'c'},
		{"runs", required_argument, NULL, 'n'},
		{"workload", required_argument, NULL, 'W'},
		{"dirty", required_argument, NULL, 'd'},
		{"depth", required_argument, NULL, 'p'},
		{"at-once", required_argument, NULL, 'a'},
		{"live", required_argument, NULL, 'l'},
		{"pages", required_argument, NULL, 'e'},
		{"size", required_argument, NULL, 's'},
		{"waive", required_argument, NULL, 'w'},
		{"json", no_argument, NULL, 'j'},
		{"output", required_argument, NULL, 'o'},
		{"svg", required_argument, NULL, 'g'},
		{"from", required_argument, NULL, 'f'},
		{"progress", no_argument, NULL, 'P'},
		{"help", no_argument, NULL, 'h'},
		{0},
	};
	struct plan *plan = &request->plan;

	opterr = 0;
	for (int option; (option = getopt_long(argc, argv, "-n:o:h", options, NULL)) != -1;)
		if (take_option(option, bench, request))
			return err_set(err, EINVAL,
				       "vmm bench cannot use '%s' (see: vmm bench --help)",
				       argv[optind - 1]);
	if (optind < argc)
		plan->command = (const char *const *)argv + optind;
	if (!plan->scenarios && !request->saved_count)
		plan->scenarios = scenarios_with(SCENARIO_DEFAULT);
	if (!plan->workloads)
		plan->workloads = request->all && !plan->command ? (1 << WORKLOAD_COUNT) - 1 : 1;
	plan->workloads |= plan->command != NULL;
	plan->shows_progress |= isatty(STDERR_FILENO);
	return 0;
}

static void report_as_json(const json_t *report, struct buf *out)
{
	char *text = json_dumps(report, JSON_INDENT(2) | JSON_REAL_PRECISION(5));

	buf_printf(out, "%s\n", text ? text : "");
	out->failed |= !text;
	free(text);
}

/* To stdout if `path` is NULL. */
static int write_report(const json_t *report, void (*draw)(const json_t *, struct buf *),
			const char *path, struct err *err)
{
	SCOPED_BUF text = {0};

	draw(report, &text);
	if (text.failed)
		return err_sys(err, ENOMEM, "cannot write the report");

	SCOPED_FD file = path ? open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666)
			      : dup(STDOUT_FILENO);
	int rc = file < 0 ? -errno : fd_write_all(file, text.data, text.len);

	return rc ? err_sys(err, rc, "cannot write %s", path ? path : "the report") : 0;
}

/* The text comes first, so that a bad path loses no figures. */
static int publish(json_t *report, const struct request *request, struct err *err)
{
	targets_judge(report);

	int rc = write_report(report, request->json ? report_as_json : report_as_text, NULL, err);

	if (!rc && request->output)
		rc = write_report(report, report_as_json, request->output, err);
	return rc || !request->svg ? rc : write_report(report, report_as_svg, request->svg, err);
}

/* Returns 1 if a scenario failed, which has been reported. */
static int measure(struct bench *bench, const struct plan *plan, json_t **report, struct err *err)
{
	json_t *fresh = report_new(bench);
	int rc = fresh ? plan_run(bench, plan, fresh, err)
		       : err_set(err, EINVAL, "an option is not UTF-8");

	if (!rc) {
		rc = json_array_size(json_object_get(fresh, "failed")) > 0;
		report_merge(report, fresh);
	}
	json_decref(fresh);
	return rc;
}

static int run(struct bench *bench, const struct request *request, struct err *err)
{
	json_t *report = NULL;
	int rc = 0;

	for (size_t i = 0; !rc && i < request->saved_count; i++)
		rc = report_merge_file(&report, request->saved[i], err);
	if (!rc && request->plan.scenarios)
		rc = measure(bench, &request->plan, &report, err);
	if (!rc || (rc > 0 && json_array_size(json_object_get(report, "results"))))
		rc = publish(report, request, err) ?: rc;
	json_decref(report);
	return rc;
}

int main(int argc, char **argv)
{
	static struct bench bench = {.image = "python",
				     .memory = "512M",
				     .cpus = "1",
				     .runs = 20,
				     .live = 100,
				     .pages = 300,
				     .dirty = {1, {MIB}},
				     .at_once = {3, {1, 16, 100}},
				     .transfer_bytes = 256 * MIB};
	struct request request = {0};
	struct err err;

	bench.throughput_bytes = getenv("VMM_LAB") ? 8 * MIB : bench.transfer_bytes;
	if (parse(argc, argv, &bench, &request, &err))
		return err_report(&err);
	if (request.help)
		return print_help();

	int rc = run(&bench, &request, &err);

	return rc < 0 ? err_report(&err) : rc ? EXIT_VMM_FAILED : 0;
}
