/* A start with the store's layers in the page cache, and with them dropped from it. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "tools/bench/bench.h"
#include "vmm/base/fd.h"

#define RUN_SHARE 4
#define SECTOR_BYTES 512

struct usage {
	double cpu_ns, read_bytes, major_faults;
	double disk_reads; /* by the whole host; negative if the store is on no plain disk */
};

static double reads_of_disk(const struct store *store)
{
	SCOPED_BUF text = {0};
	struct stat status;
	char path[64];

	if (fstat(store->dir, &status))
		return -1;
	snprintf(path, sizeof(path), "/sys/dev/block/%u:%u/stat", major(status.st_dev),
		 minor(status.st_dev));

	int rc = file_read(AT_FDCWD, path, &text, 4 * KIB);

	buf_append(&text, "", 1);
	return rc || text.failed ? -1 : strtod((char *)text.data, NULL);
}

static struct usage usage_of_children(const struct store *store)
{
	struct rusage used = {0};

	getrusage(RUSAGE_CHILDREN, &used);
	return (struct usage){
		.cpu_ns = (double)cpu_ns_of_children(),
		.read_bytes = (double)used.ru_inblock * SECTOR_BYTES,
		.major_faults = (double)used.ru_majflt,
		.disk_reads = reads_of_disk(store),
	};
}

/* Only clean pages can be dropped. */
static int drop_layer(void *context, const char *name)
{
	const struct store *store = context;
	SCOPED_FD layer = openat(store->dir, store_path("layers", name).text, O_RDONLY | O_CLOEXEC);

	if (layer < 0 || fdatasync(layer))
		return -errno;
	return -posix_fadvise(layer, 0, 0, POSIX_FADV_DONTNEED);
}

static int run_and_wait(struct bench *bench, struct result *result, struct err *err)
{
	const struct store *store = &bench->client.store;
	struct usage before = usage_of_children(store);
	uint64_t began = monotonic_ns();
	struct child child;
	int rc = vmm_call(bench, (const char *const[]){"run", bench->from, NULL}, true,
			  bench->command, &child, err);
	uint64_t exited = monotonic_ns();

	await_teardown();

	struct usage after = usage_of_children(store);

	if (rc || !result)
		return rc;
	if (!clock_counts_instructions())
		result_add(result, "launch to exit", exited - began);
	result_add_as(result, "CPU used, with teardown", UNIT_CLOCK, after.cpu_ns - before.cpu_ns);
	result_add_as(result, "read from disk", UNIT_BYTES, after.read_bytes - before.read_bytes);
	if (before.disk_reads >= 0)
		result_add_as(result, "disk reads", UNIT_COUNT,
			      after.disk_reads - before.disk_reads);
	result_add_as(result, "faults that waited for one", UNIT_COUNT,
		      after.major_faults - before.major_faults);
	return 0;
}

int cache_measure(struct bench *bench, struct err *err)
{
	struct store *store = &bench->client.store;
	struct result *warm = result_begin(bench, "warm"),
		      *dropped = result_begin(bench, "dropped");
	int rc = run_and_wait(bench, NULL, err);

	for (uint64_t run = 0; !rc && run < fewer_runs(bench, RUN_SHARE); run++) {
		if ((rc = store_each(store, "layers", drop_layer, store)))
			return err_sys(err, rc, "cannot drop the layers from the page cache");
		usleep(SETTLE_US);
		if ((rc = run_and_wait(bench, dropped, err)))
			break;
		usleep(SETTLE_US);
		rc = run_and_wait(bench, warm, err);
	}
	if (clock_counts_instructions())
		result_note(
			dropped,
			"A wait for the disk is not instructions, so no launch to exit is given.");
	if (!rc && result_percentile(dropped, "read from disk", 50) == 0)
		result_note(
			dropped,
			"Nothing was read: this file system keeps its pages, or others map them.");
	return rc;
}
