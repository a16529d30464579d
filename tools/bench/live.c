/* Many clones alive together: their memory, their idle CPU, and what one more costs to start. */
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "tools/bench/bench.h"
#include "vmm/base/fd.h"

#define START_RUN_SHARE 2
#define IDLE_US_A_RUN 500000
#define ALONE "with none alive"
#define AMONG "with the others alive"

struct clone {
	struct sandbox sandbox;
	pid_t keeper, monitor;
	uint64_t ram_bytes;
	double cpu_ns;
};

/* The caller frees it. NULL if it cannot be read. */
static char *read_proc(pid_t pid, const char *file)
{
	struct buf text = {0};
	char path[64];

	if (pid)
		snprintf(path, sizeof(path), "/proc/%d/%s", pid, file);
	else
		snprintf(path, sizeof(path), "/proc/%s", file);

	int rc = file_read(AT_FDCWD, path, &text, 256 * MIB);

	buf_append(&text, "", 1);
	if (rc || text.failed)
		buf_free(&text);
	return (char *)text.data;
}

/* Reads "KEY 12 kB", where the key has its colon and may have the newline before it. */
static double bytes_at(const char *text, const char *key)
{
	const char *line = text ? strstr(text, key) : NULL;

	return line ? strtod(line + strlen(key), NULL) * KIB : 0;
}

struct footprint {
	double guest, own, page_tables;
	bool split; /* otherwise `own` has the guest's pages too */
};

/* Guest RAM is what lies between two guards, `bytes` apart. 0 if there is none. */
static uint64_t find_guest_ram(const char *maps, uint64_t bytes)
{
	for (const char *guard = maps; guard && (guard = strstr(guard, " ---p ")); guard++) {
		const char *dash = memrchr(maps, '-', (size_t)(guard - maps));
		uint64_t start = dash ? strtoull(dash + 1, NULL, 16) : 0;
		char key[32];

		snprintf(key, sizeof(key), "\n%" PRIx64 "-", start + bytes);

		const char *next = strstr(maps, key);

		if (next && !strncmp(next + strcspn(next, " "), " ---p ", 6))
			return start;
	}
	return 0;
}

static struct footprint footprint_of(pid_t pid, uint64_t ram_bytes)
{
	char *status = read_proc(pid, "status"), *maps = read_proc(pid, "smaps"), *end;
	uint64_t ram = find_guest_ram(maps, ram_bytes);
	struct footprint found = {.page_tables = bytes_at(status, "\nVmPTE:"), .split = ram};
	double *sum = &found.own;

	if (!maps)
		found.own = bytes_at(status, "\nRssAnon:");
	for (char *rest = maps, *line; (line = strsep(&rest, "\n"));) {
		uint64_t start = strtoull(line, &end, 16);

		if (*end == '-')
			sum = ram && start - ram < ram_bytes ? &found.guest : &found.own;
		*sum += bytes_at(line, "Private_Clean:") + bytes_at(line, "Private_Dirty:");
	}
	free(status);
	free(maps);
	return found;
}

static double growth(const char *before, const char *after, const char *key, uint64_t count)
{
	return (bytes_at(after, key) - bytes_at(before, key)) / (double)count;
}

static void add_memory(struct result *result, const struct clone *clones, uint64_t count,
		       const char *before)
{
	char *after = read_proc(0, "meminfo");
	double second_stage = growth(before, after, "\nSecPageTables:", count);

	for (uint64_t i = 0; i < count; i++) {
		struct footprint monitor = footprint_of(clones[i].monitor, clones[i].ram_bytes);
		struct footprint keeper = footprint_of(clones[i].keeper, clones[i].ram_bytes);
		double tables = monitor.page_tables + keeper.page_tables;

		result_add_as(result, "private, with page tables", UNIT_BYTES,
			      monitor.guest + monitor.own + keeper.own + tables + second_stage);
		if (monitor.split)
			result_add_as(result, "guest pages", UNIT_BYTES, monitor.guest);
		result_add_as(result, monitor.split ? "the monitor's own" : "guest and monitor",
			      UNIT_BYTES, monitor.own);
		result_add_as(result, "the keeper's own", UNIT_BYTES, keeper.own);
		result_add_as(result, "page tables", UNIT_BYTES, tables);
	}
	if (after && strstr(after, "\nSecPageTables:"))
		result_add_as(result, "second-stage tables", UNIT_BYTES, second_stage);
	else
		result_note(result, "This kernel does not report KVM's second-stage tables.");
	result_add_as(result, "the host's whole change", UNIT_BYTES,
		      -growth(before, after, "\nMemAvailable:", count));
	result_add_as(result, "of which: kernel slab", UNIT_BYTES,
		      growth(before, after, "\nSlab:", count));
	result_add_as(result, "of which: vmalloc", UNIT_BYTES,
		      growth(before, after, "\nVmallocUsed:", count));
	result_note(result, "For each of %" PRIu64 " clones, after one command.", count);
	free(after);
}

static int read_cpu(const struct clone *clone, double *ns, struct err *err)
{
	clockid_t keeper, monitor;

	if (clock_getcpuclockid(clone->keeper, &keeper) ||
	    clock_getcpuclockid(clone->monitor, &monitor))
		return err_set(err, ESRCH, "sandbox %s has ended", clone->sandbox.id);
	*ns = (double)(clock_ns(keeper) + clock_ns(monitor));
	return 0;
}

static int add_idle(const struct bench *bench, struct result *result, const char *series,
		    struct clone *clones, uint64_t count, struct err *err)
{
	int rc = 0;

	for (uint64_t i = 0; !rc && i < count; i++)
		rc = read_cpu(&clones[i], &clones[i].cpu_ns, err);

	uint64_t began = monotonic_ns();

	for (uint64_t run = 0; run < bench->runs; run++)
		usleep(IDLE_US_A_RUN);

	double window = (double)(monotonic_ns() - began), now;

	for (uint64_t i = 0; !rc && i < count && !(rc = read_cpu(&clones[i], &now, err)); i++)
		result_add_as(result, series, UNIT_PERCENT_OF_CPU,
			      100 * (now - clones[i].cpu_ns) / window);
	return rc;
}

/* Adds the samples to `result` under one name, without their phases. */
static int time_starts(struct bench *bench, struct result *result, const char *series,
		       struct err *err)
{
	const char *const words[] = {"run", bench->from, NULL};

	/* The first may boot the image, or fill a cache. */
	for (uint64_t run = 0; run <= fewer_runs(bench, START_RUN_SHARE); run++) {
		uint64_t began = monotonic_ns();
		struct child child;
		int rc = vmm_call(bench, words, true, bench->command, &child, err);

		if (rc)
			return rc;
		if (run)
			result_add(result, series, monotonic_ns() - began);
		usleep(SETTLE_US);
	}
	return 0;
}

static int make_clone(struct bench *bench, struct clone *clone, struct err *err)
{
	struct sandbox_info info = {0};
	int rc = bench_create(bench, &clone->sandbox, err);

	if (rc || (rc = bench_exec(&clone->sandbox, bench->command, err)) ||
	    (rc = sandbox_describe(&clone->sandbox, &info, err)) ||
	    (rc = sandbox_ask_keeper(&clone->sandbox, &info, err)))
		return rc;
	clone->ram_bytes = info.record.memory;
	clone->keeper = (pid_t)info.keeper_pid;
	clone->monitor = (pid_t)info.monitor_pid;
	return 0;
}

static void headline_the_second(struct result *result)
{
	struct series first = result->series[0];

	result->series[0] = result->series[1];
	result->series[1] = first;
}

static int measure_clones(struct bench *bench, struct clone *clones, uint64_t count,
			  struct err *err)
{
	struct result *memory = result_begin(bench, "memory"), *idle = result_begin(bench, "idle");
	struct result *start = result_begin(bench, "start of clone %" PRIu64, count + 1);
	int rc = time_starts(bench, start, ALONE, err);

	await_teardown();

	char *before = read_proc(0, "meminfo");

	for (uint64_t i = 0; !rc && i < count; i++)
		rc = make_clone(bench, &clones[i], err);
	usleep(SETTLE_US);
	if (!rc)
		add_memory(memory, clones, count, before);
	free(before);
	if (rc || (rc = add_idle(bench, idle, "just after its command", clones, count, err)) ||
	    (rc = add_idle(bench, idle, "keeper, monitor and guest", clones, count, err)) ||
	    (rc = time_starts(bench, start, AMONG, err)))
		return rc;
	headline_the_second(idle);
	headline_the_second(start);
	result_add_as(start, "against the first", UNIT_RATIO,
		      result_percentile(start, AMONG, 50) / result_percentile(start, ALONE, 50));
	return 0;
}

int live_measure(struct bench *bench, struct err *err)
{
	uint64_t count = bench->live - 1;
	struct clone *clones = calloc(count, sizeof(*clones));
	int rc = clones ? measure_clones(bench, clones, count, err)
			: err_sys(err, ENOMEM, "cannot start the clones");

	free(clones); /* the sandboxes go with the scenario, all at once */
	return rc;
}
