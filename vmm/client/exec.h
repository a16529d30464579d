/* Running commands in a sandbox, on this process's stdin, stdout and stderr. */
#pragma once

#include "guest/protocol.h"
#include "vmm/client/dialer.h"

#define EXIT_TIMED_OUT 124
#define EXEC_DEFAULT_CAPTURE_BYTES (16 * MIB)

/* Zero gives the default of each. */
struct exec_options {
	const char *const *argv; /* ends with NULL */
	const char *const *env;  /* "NAME=value"; ends with NULL, or is NULL */
	const char *cwd, *user;
	uint64_t timeout_ms;  /* 0: none */
	bool interactive;     /* passes stdin on; otherwise the command's is empty */
	bool tty;             /* gives the command a terminal */
	bool detach;          /* returns as soon as the command has started */
	bool capture;         /* collects the output in the result, and prints nothing */
	bool no_net;          /* leaves the command a loopback of its own, and nothing else */
	size_t capture_limit; /* for each of the two streams */
	const char *const *writable; /* all that it may write beneath; ends with NULL, or is NULL */
};

struct exec_output {
	struct buf bytes; /* only with `capture`: the start of the stream, raw */
	uint64_t dropped; /* past the limit, or while no client was attached */
};

struct exec_result {
	uint64_t command, pid; /* 0 if it never started; exit_code is then 126 or 127 */
	bool running;          /* it was detached, and what follows is not known yet */
	enum agent_outcome outcome;
	int exit_code, signal;
	uint64_t wall_us, cpu_us, peak_bytes;
	uint64_t forks_refused, oom_kills; /* by the process limit; for want of memory */
	bool disk_full;                    /* it failed, and the root file system was full */
	struct exec_output out, err;
	struct buf denied; /* what the network refused meanwhile, for exec_next_denial */
	/* What the status does not say, or "": not found, a timeout, lost output. Safe to print. */
	char message[512];
};

/*
 * Returns 0 whenever there is a result, also for a program that was not found. Call
 * exec_result_free afterwards in every case.
 *
 * While it runs it handles SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGWINCH and SIGPIPE, so only one
 * thread may be in it at a time. It puts the handlers and the terminal back before it returns.
 */
MUST_CHECK int exec_run(const struct dialer *dialer, const struct exec_options *options,
			struct exec_result *result, struct err *err);
/* The same in two halves, for a request that goes along with a sandbox's start. */
MUST_CHECK int exec_make_request(const struct exec_options *options, struct buf *request,
				 struct err *err);
MUST_CHECK int exec_follow(const struct dialer *dialer, const struct exec_options *options,
			   struct exec_result *result, struct err *err);
/* The same for a command that has started. Of the options, `interactive` and `capture` count. */
MUST_CHECK int exec_attach(const struct dialer *dialer, uint64_t command,
			   const struct exec_options *options, struct exec_result *result,
			   struct err *err);
void exec_result_free(struct exec_result *result);
#define SCOPED_EXEC_RESULT __attribute__((cleanup(exec_result_free))) struct exec_result

/* Takes the guest through a command as `vmm run` sends it. An image without `true` is no error. */
MUST_CHECK int exec_true(const struct dialer *dialer, struct err *err);

/* Each text is "" if it is not known, and must be escaped to be printed. */
struct exec_denial {
	const char *host, *protocol, *reason;
	const char *fix; /* a rule that would allow it */
	uint16_t port;
};

/* Takes the first off `rest`, which starts as a result's `denied`. */
bool exec_next_denial(struct slice *rest, struct exec_denial *denial);

/* The command's own; 124 for a timeout; 126 or 127 as in a shell; 128+N for signal N. */
int exec_exit_status(const struct exec_result *result);
/* "exited", "signalled", "timed-out" or "out-of-memory". */
const char *exec_outcome_name(enum agent_outcome outcome);

/* Signals the command's process group. SIGKILL reaches all of its descendants. */
MUST_CHECK int exec_signal(const struct dialer *dialer, uint64_t command, int signal,
			   struct err *err);

struct exec_listing {
	struct exec_result result; /* without output; wall_us counts up while it runs */
	bool attached, tty;
	const char *user, *command_line; /* safe to print; valid during the call */
};

typedef void exec_listing_fn(void *context, const struct exec_listing *listing);

/* Reports the commands that run, and those whose result nobody has collected, oldest first. */
MUST_CHECK int exec_list(const struct dialer *dialer, exec_listing_fn *report, void *context,
			 struct err *err);
