/* What the benchmark's files share. docs/benchmark.md describes the method. */
#pragma once

#include <jansson.h>

#include "vmm/client/install.h"
#include "vmm/client/sandbox.h"

#define MAX_SERIES 32
#define MAX_VALUES 16
#define PHASES_FD 9
#define PHASES_FD_TEXT "9"
/* Between runs, so that one's background flush or teardown is not charged to the next. */
#define SETTLE_US 400000

struct values {
	size_t count;
	uint64_t value[MAX_VALUES];
};

struct bench {
	struct client client; /* on a private store, which has the user's images */
	struct file_path vmm;
	struct file_path scratch; /* a folder on the store's file system, removed at the end */
	const char *memory, *cpus;
	const char *waived; /* only to measure what the jail costs; may be NULL */
	uint64_t runs, transfer_bytes, throughput_bytes, live, pages;
	struct values dirty, depth, at_once;

	/* What is being measured now. The workload chooses the image and the command. */
	const struct scenario *scenario;
	const struct workload *workload;
	const char *image;
	const char *from; /* the image, or the snapshot that the workload has prepared */
	const char *const *command;
	struct result *results, **results_end;
	struct buf snapshots; /* the names that it has made, each ending with a NUL */
};

/* The clock's nanoseconds are instructions under `vmm lab --count`, and are labelled so. */
enum unit {
	UNIT_CLOCK, /* given in nanoseconds, and shown in millions of them */
	UNIT_CLOCK_PER_BYTE,
	UNIT_CLOCK_PER_OPERATION, /* given in nanoseconds, and shown in thousands of them */
	UNIT_BYTES,               /* shown in MiB */
	UNIT_COUNT,
	UNIT_RATIO,
	UNIT_PERCENT_OF_CPU,
};

/* One block of the report. The first series is the headline, and the others are its phases. */
struct result {
	struct result *next;
	char variant[64];    /* tells it from the scenario's other results; may be "" */
	const char *subject; /* what was measured: "vmm", unless a peer puts its own name */
	uint64_t dirty_bytes, depth, sealed_bytes, transfer_bytes;
	uint64_t ring_ns; /* what the latest start spent on its io_uring */
	struct buf notes;
	size_t count;
	struct series {
		const char *name; /* not copied */
		enum unit unit;
		struct buf samples; /* doubles */
	} series[MAX_SERIES];
};

/* result.c. Any number of results may be open; all are reported when the scenario returns. */
struct result *result_begin(struct bench *bench, const char *variant, ...) PRINTF_LIKE(2);
void result_add(struct result *result, const char *series, uint64_t ns);
void result_add_as(struct result *result, const char *series, enum unit unit, double value);
/* A sentence for the reader, such as what the clock leaves out. */
void result_note(struct result *result, const char *format, ...) PRINTF_LIKE(2);
/* Of the samples so far, in the unit that they were given in; 0 if there are none. */
double result_percentile(struct result *result, const char *series, unsigned percent);
/* Moves the open results to the array `summaries`. Those with no samples are dropped. */
void results_collect(struct bench *bench, json_t *summaries);
bool clock_counts_instructions(void);

/* catalog.c */
enum {
	SCENARIO_DEFAULT = 1,      /* runs when none is named */
	SCENARIO_IN_ALL = 2,       /* runs as part of `all` */
	SCENARIO_PER_WORKLOAD = 4, /* is called for each workload, and runs bench->command */
	SCENARIO_NO_LINUX = 8,     /* needs neither an image nor a host that can run Linux */
};

/* Returned by a scenario that lacks something here. The message is shown, and the rest go on. */
#define ESKIPPED ENOPKG

struct scenario {
	const char *name, *summary;
	unsigned flags;
	/* It reaps its children. Any that an interrupt or a failure leaves are killed. */
	int (*measure)(struct bench *bench, struct err *err);
};

extern const struct scenario scenarios[];
extern const size_t scenario_count;

/* workload.c: these speak only the agent protocol, so they serve any VMM. */
struct workload {
	const char *name;
	const char *image; /* NULL for that of --image */
	const char *const *command;
	/* Runs once in the booted guest, before the snapshot is taken. May be NULL. */
	int (*prepare)(const struct dialer *dialer, struct err *err);
};

#define WORKLOAD_COUNT 3
#define GUEST_PROGRAM "/tmp/vmm-bench-guest"

extern const struct workload workloads[WORKLOAD_COUNT];

/* Copies in GUEST_PROGRAM, which is built from tools/bench/guest. */
MUST_CHECK int guest_install(const struct dialer *dialer, struct err *err);

/* Runs a command to its end, and fails unless it succeeds. `output` may be NULL. */
MUST_CHECK int guest_exec(const struct dialer *dialer, const char *const *argv, struct buf *output,
			  struct err *err);

/* throughput.c: each begins its results, under the name `subject`. The root must be writable. */
MUST_CHECK int throughput_disk(struct bench *bench, const char *subject,
			       const struct dialer *dialer, struct err *err);
MUST_CHECK int throughput_vsock(struct bench *bench, const char *subject,
				const struct dialer *dialer, struct err *err);

/* drive.c: the product, used as its users do. */
struct child {
	pid_t pid;
	int output, timings;
	int status;           /* as a shell gives it, once it has finished */
	struct phases phases; /* the same; zeros if it reported none */
};

/* Launches `vmm WORDS...`, then the machine's options if `sized`, then "--" and `command`. */
MUST_CHECK int vmm_launch(struct bench *bench, const char *const *words, bool sized,
			  const char *const *command, struct child *child, struct err *err);
/* Waits for its exit, and reads its first line into `line`, if there is room. */
MUST_CHECK int vmm_finish(struct child *child, char *line, size_t capacity, struct err *err);
/* Both of the above. */
MUST_CHECK int vmm_call(struct bench *bench, const char *const *words, bool sized,
			const char *const *command, struct child *child, struct err *err);
/* Waits for every child. This process is the subreaper, and a keeper is a sandbox's last to go. */
void await_teardown(void);
/* What the children that have been waited for, and theirs, have used. */
uint64_t cpu_ns_of_children(void);
/* For what is slow, or gives many samples at a time: one in `share` of the runs, and at least 1. */
uint64_t fewer_runs(const struct bench *bench, uint64_t share);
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

/* start.c */
/* Each adds one `vmm WORDS... -- COMMAND`, and its phases, to the result. */
MUST_CHECK int restore_once(struct bench *bench, const char *const *words, struct result *result,
			    struct err *err);
/* A NULL result is for a run that only warms up. */
MUST_CHECK int pooled_once(struct bench *bench, const char *const *words, struct result *result,
			   struct err *err);
MUST_CHECK int boot_measure(struct bench *bench, struct err *err);
MUST_CHECK int pool_measure(struct bench *bench, struct err *err);
MUST_CHECK int exec_measure(struct bench *bench, struct err *err);
MUST_CHECK int crowd_measure(struct bench *bench, struct err *err);

/* cache.c */
MUST_CHECK int cache_measure(struct bench *bench, struct err *err);

/* interpreter.c, and the variants of its two results */
#define INTERPRETER_WARM "py, in the warm template"
#define INTERPRETER_FRESH "a new python3"

MUST_CHECK int interpreter_measure(struct bench *bench, struct err *err);

/* serve.c, and the series that has its target */
#define SERVE_ADDED "added by the server"

MUST_CHECK int serve_measure(struct bench *bench, struct err *err);

/* live.c */
MUST_CHECK int live_measure(struct bench *bench, struct err *err);

/* scenarios.c. One timed run; `base` is the snapshot at the end of the chain, or else the image. */
typedef int operation_fn(struct bench *bench, struct sandbox *sandbox, const char *base,
			 struct result *result, struct err *err);

operation_fn checkpoint_once, rollback_once, fork_once;

MUST_CHECK int restore_measure(struct bench *bench, struct err *err);
MUST_CHECK int checkpoint_measure(struct bench *bench, struct err *err);
MUST_CHECK int rollback_measure(struct bench *bench, struct err *err);
MUST_CHECK int fork_measure(struct bench *bench, struct err *err);
MUST_CHECK int resume_measure(struct bench *bench, struct err *err);
MUST_CHECK int first_checkpoint_measure(struct bench *bench, struct err *err);
MUST_CHECK int first_fork_measure(struct bench *bench, struct err *err);
MUST_CHECK int disk_measure(struct bench *bench, struct err *err);
MUST_CHECK int vsock_measure(struct bench *bench, struct err *err);

/* net.c */
MUST_CHECK int net_measure(struct bench *bench, struct err *err);
MUST_CHECK int net_measure_qemu(struct bench *bench, struct err *err);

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
