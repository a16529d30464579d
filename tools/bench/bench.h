/* What the benchmark's files share. docs/performance.md describes the method. */
#pragma once

#include <jansson.h>

#include "vmm/client/install.h"
#include "vmm/client/sandbox.h"

#define MAX_SERIES 20
#define PHASES_FD 9
#define PHASES_FD_TEXT "9"
/* Between runs, so that one's background flush or teardown is not charged to the next. */
#define SETTLE_US 400000

struct bench {
	struct client client;
	struct file_path vmm;
	const char *image, *memory, *cpus;
	const char *waived; /* only to measure what the jail costs; may be NULL */
	const char *const *command;
	uint64_t runs, transfer_bytes;
	struct buf snapshots; /* the names that it has made, each ending with a NUL */
};

/* One scenario at one dirty size and depth. The first series is the headline. */
struct result {
	const char *scenario;
	uint64_t dirty_bytes, depth, sealed_bytes, transfer_bytes;
	uint64_t ring_ns; /* what the latest start spent on its io_uring */
	size_t count;
	struct series {
		const char *name;
		struct buf samples; /* nanoseconds */
	} series[MAX_SERIES];
};

/* report.c */
void result_add(struct result *result, const char *series, uint64_t ns);
/* Frees the samples. */
json_t *result_summarise(struct result *result);
json_t *describe_host(void);
void print_report(const json_t *report);

/* drive.c: the product, used as its users do. */
struct child {
	pid_t pid;
	int output, timings;
	struct phases phases; /* once it has finished; zeros if it reported none */
};

/* Launches `vmm WORDS...`, then the machine's options if `sized`, then "--" and `command`. */
MUST_CHECK int vmm_launch(struct bench *bench, const char *const *words, bool sized,
			  const char *const *command, struct child *child, struct err *err);
/* Waits for its exit, and reads its first line into `line`, if there is room. */
MUST_CHECK int vmm_finish(struct child *child, char *line, size_t capacity, struct err *err);
MUST_CHECK int bench_create(struct bench *bench, struct sandbox *sandbox, struct err *err);
MUST_CHECK int bench_exec(struct sandbox *sandbox, const char *const *argv, struct err *err);
/* Writes `bytes` of fresh data to the guest's memory, at a place that depends on `round`. */
MUST_CHECK int bench_dirty(struct sandbox *sandbox, uint64_t bytes, uint64_t round,
			   struct err *err);
/* The name lasts until the next call. */
MUST_CHECK int bench_snapshot(struct bench *bench, struct sandbox *sandbox, const char **name,
			      uint64_t *sealed_bytes, struct err *err);
/* Removes the sandbox, and every snapshot that was made. */
void bench_clean_up(struct bench *bench, struct sandbox *sandbox);

/* scenarios.c */
struct scenario {
	const char *name;
	uint64_t least_depth, default_depth;
	/* One timed run. `base` is the snapshot at the end of the chain, or else the image. */
	int (*run)(struct bench *bench, struct sandbox *sandbox, const char *base,
		   struct result *result, struct err *err);
};

extern const struct scenario scenarios[];
extern const size_t scenario_count;

MUST_CHECK int scenario_measure(struct bench *bench, const struct scenario *scenario,
				struct result *result, struct err *err);

/* net.c */
MUST_CHECK int net_measure(struct bench *bench, struct result *result, struct err *err);
MUST_CHECK int net_measure_qemu(struct bench *bench, struct result *result, struct err *err);

/* net_server.c: returns the id of a child that ends with this process. Port 0 becomes a free one.
 */
MUST_CHECK int net_server_start(uint16_t *port, struct err *err);

/* qemu.c */
#define QEMU_HOST "10.0.2.2" /* QEMU's loopback, as its guest sees it */

/* Called in the process that becomes QEMU, once that has a network namespace to itself. */
typedef int qemu_prepare_fn(struct err *err);

/* Boots the image read-only, and runs a shell script as root. `prepare` may be NULL. */
MUST_CHECK int qemu_run(struct bench *bench, const char *script, qemu_prepare_fn *prepare,
			struct buf *output, struct err *err);
