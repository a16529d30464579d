/* Runs the agent's server natively on a Unix socket, in a scratch folder, for one test. */
#pragma once

#include <limits.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/types.h>

#include <cmocka.h>

#include "vmm/client/call.h"
#include "vmm/client/exec.h"

#define HARNESS_HOOKS_DEADLINE_MS 4000
#define ARGV(...) ((const char *const[]){__VA_ARGS__, NULL})
#define SHELL(script) ARGV("sh", "-c", script)

/* The test runs in `folder`, which holds etc/, hooks/, home/ and the socket. */
struct harness {
	char folder[64];
	pid_t agent;
	uid_t uid; /* the default user's: 1000 if the test is root, and otherwise its own */
	struct dialer dialer;
};

extern struct harness harness;

int harness_enter_folder(void **state);
int harness_start_agent(void **state);
int harness_stop(void **state);

#define FOLDER_TEST(test) cmocka_unit_test_setup_teardown(test, harness_enter_folder, harness_stop)
#define AGENT_TEST(test) cmocka_unit_test_setup_teardown(test, harness_start_agent, harness_stop)

/* Runs a script in the scratch folder, outside the agent. It must succeed. */
void harness_shell(const char *format, ...) PRINTF_LIKE(1);
void harness_assert_file(const char *path, const char *content);
void harness_assert_text(const struct buf *bytes, const char *text);
void harness_assert_contains(const char *text, const char *part);
/* The number of the agent's open descriptors, or of its children. */
size_t harness_count_descriptors(void);
size_t harness_count_children(void);

/* Polls a condition, with a deadline so long that only a hang reaches it. */
#define EVENTUALLY(condition)                                                                      \
	for (uint64_t give_up = monotonic_ns() + 60 * NS_PER_S; !(condition);)                     \
	harness_pause(give_up, #condition)
void harness_pause(uint64_t give_up, const char *condition);

/* Runs a command with its output captured. */
struct exec_result harness_run(struct exec_options options);
void harness_assert_output(struct exec_options options, const char *expected);

/* Sends a request, and frees `fields`. */
struct agent_stream harness_request(uint16_t type, struct buf *fields);
void harness_send(struct agent_stream *stream, uint16_t type, struct slice payload);
struct fields harness_expect(struct agent_stream *stream, uint16_t type);
/* Expects FRAME_ERROR with this errno, and closes the stream. */
void harness_expect_error(struct agent_stream *stream, int code);

/* A dialer whose peer has sent `script`, and then closes or stays silent. */
struct scripted_peer {
	struct dialer dialer;
	struct buf script;
	bool stays;
	int fd;
};

void scripted_peer_init(struct scripted_peer *peer);
void scripted_peer_fini(struct scripted_peer *peer);
