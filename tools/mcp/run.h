/* Running a program for a call, and putting its outcome into words. */
#pragma once

#include "tools/mcp/call.h"
#include "tools/mcp/clip.h"
#include "vmm/client/exec.h"

#define RUN_DEFAULT_TIMEOUT_MS 120000

struct run {
	struct call *call;
	struct exec_options options;
	struct slice input;
	struct clip out, err;
	/* If set, it gets the program's stdout in place of `out`. */
	void (*take_stdout)(void *context, struct slice bytes);
	void *context;
	struct exec_result result;
};

/* With the call's timeout, and its limit on output. */
struct run run_new(struct call *call);
void run_free(struct run *run);
#define SCOPED_RUN __attribute__((cleanup(run_free))) struct run

/* Returns 0 whenever there is a result. The program is killed if the call is abandoned. */
MUST_CHECK int run_program(struct run *run, struct err *err);
/* After that: whether the guest has no such program. */
bool run_found_nothing(const struct run *run);

void run_report_output(const struct run *run);
/* The limits that it ran into, and what the network refused. A status but 0 is an error. */
void run_report_end(const struct run *run);
