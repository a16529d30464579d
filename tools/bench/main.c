#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>

#include "tools/bench/bench.h"
#include "vmm/base/progress.h"
#include "vmm/base/text.h"

#define MAX_RUNS 100000

static const char help[] =
	"Usage: vmm bench [OPTION]... [SCENARIO]... [-- COMMAND...]\n\n"
	"Measure p50 and p99, from the request to the result of COMMAND (default: true).\n"
	"The scenarios are restore, checkpoint, rollback, fork and resume (default: all).\n"
	"On request: net, a guest's traffic to this host's loopback, which needs Python and\n"
	"bash in the image; and net-qemu, the same through QEMU, which needs ip too.\n"
	"Under `vmm lab --count` the figures are millions of instructions.\n\n"
	"Options:\n"
	"      --image NAME       one that has dd (default python)\n"
	"      --mem SIZE         (default 512M)\n"
	"      --cpus N           (default 1)\n"
	"  -n, --runs N           (default 20)\n"
	"      --dirty SIZE,...   memory written before each checkpoint (default 1M)\n"
	"      --depth N,...      snapshots in the chain beforehand (default 1; 0 for restore)\n"
	"      --size SIZE        of a download or an upload (default 256M)\n"
	"      --waive LIST       leave parts of the jail out, to see what they cost\n"
	"      --json             print the result as JSON\n\n"
	"Example:\n  vmm bench checkpoint rollback --mem 1G --dirty 1M,10M\n";

struct plan {
	uint64_t scenarios; /* a bit for each */
	bool json, help;
};

static int parse_values(char *text, int (*parse)(const char *, uint64_t *), struct values *values)
{
	values->count = 0;
	for (char *item; (item = strsep(&text, ","));)
		if (values->count == MAX_VALUES || parse(item, &values->value[values->count++]))
			return -EINVAL;
	return 0;
}

static int choose_scenario(struct plan *plan, const char *name)
{
	for (size_t i = 0; i < scenario_count; i++) {
		if (!strcmp(scenarios[i].name, name)) {
			plan->scenarios |= 1ULL << i;
			return 0;
		}
	}
	return -EINVAL;
}

static int take_option(int option, struct bench *bench, struct plan *plan)
{
	switch (option) {
	case 1:
		return choose_scenario(plan, optarg);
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
	case 's':
		return parse_size(optarg, &bench->transfer_bytes) || !bench->transfer_bytes;
	case 'j':
		plan->json = true;
		return 0;
	case 'h':
		plan->help = true;
		return 0;
	default:
		return -EINVAL;
	}
}

static int parse(int argc, char **argv, struct bench *bench, struct plan *plan, struct err *err)
{
	static const struct option options[] = {
		{"image", required_argument, NULL, 'i'},
		{"mem", required_argument, NULL, 'm'},
		{"cpus", required_argument, NULL, 'c'},
		{"runs", required_argument, NULL, 'n'},
		{"dirty", required_argument, NULL, 'd'},
		{"depth", required_argument, NULL, 'p'},
		{"waive", required_argument, NULL, 'w'},
		{"json", no_argument, NULL, 'j'},
		{"help", no_argument, NULL, 'h'},
		{"size", required_argument, NULL, 's'},
		{0},
	};

	opterr = 0;
	for (int option; (option = getopt_long(argc, argv, "-n:h", options, NULL)) != -1;)
		if (take_option(option, bench, plan))
			return err_set(err, EINVAL,
				       "vmm bench cannot use '%s' (see: vmm bench --help)",
				       argv[optind - 1]);
	if (optind < argc)
		bench->command = (const char *const *)argv + optind;
	return 0;
}

static int run(struct bench *bench, const struct plan *plan, struct err *err)
{
	json_t *results = json_array();
	json_t *report =
		json_pack("{s:o, s:s?, s:s, s:s, s:s, s:I, s:o}", "host", describe_host(), "waived",
			  bench->waived, "image", bench->image, "memory", bench->memory, "cpus",
			  bench->cpus, "runs", (json_int_t)bench->runs, "results", results);
	int rc = report ? store_open(&bench->client.store, err)
			: err_set(err, EINVAL, "an option is not UTF-8");

	if (!rc)
		rc = install_path("bin/vmm", &bench->vmm, err);
	/* Keepers then end as children of this process, so that their teardown can be waited for.
	 */
	prctl(PR_SET_CHILD_SUBREAPER, 1);
	setenv(PHASES_FD_VARIABLE, PHASES_FD_TEXT, 1);
	text_copy(bench->scratch.text, sizeof(bench->scratch.text), getenv("VMM_HOME") ?: ".");
	for (size_t i = 0; !rc && i < scenario_count; i++) {
		if (plan->scenarios ? !(plan->scenarios >> i & 1)
				    : !(scenarios[i].flags & SCENARIO_DEFAULT))
			continue;
		bench->scenario = &scenarios[i];
		rc = scenarios[i].measure(bench, err);
		results_collect(bench, results);
	}
	if (!rc && plan->json) {
		json_dumpf(report, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(5));
		putchar('\n');
	} else if (!rc) {
		print_report(report);
	}
	json_decref(report);
	return rc;
}

int main(int argc, char **argv)
{
	static const char *const only_true[] = {"true", NULL};
	static const struct workload workload = {.name = "true", .command = only_true};
	static struct bench bench = {.image = "python",
				     .memory = "512M",
				     .cpus = "1",
				     .command = only_true,
				     .workload = &workload,
				     .dirty = {1, {MIB}},
				     .runs = 20,
				     .transfer_bytes = 256 * MIB};
	struct plan plan = {0};
	struct err err;

	if (parse(argc, argv, &bench, &plan, &err))
		return err_report(&err);
	if (plan.help)
		return fputs(help, stdout) < 0;
	return run(&bench, &plan, &err) ? err_report(&err) : 0;
}
