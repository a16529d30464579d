/* The host's readers of a command's output and result, and of the list of commands. */
#include "tests/fuzz/agent_mock.h"
#include "vmm/client/exec.h"

#define CAPTURE_LIMIT 64

static void check_printable(const char *text)
{
	for (; *text; text++)
		check(((uint8_t)*text >= ' ' && *text != 0x7f) || *text == '\t');
}

static void check_result(const struct exec_result *result)
{
	check(exec_exit_status(result) >= 0 && exec_exit_status(result) <= UINT8_MAX);
	check(result->out.bytes.len <= CAPTURE_LIMIT && result->err.bytes.len <= CAPTURE_LIMIT);
	check_printable(exec_outcome_name(result->outcome));
	check_printable(result->message);
}

static void check_listing(void *context, const struct exec_listing *listing)
{
	(void)context;
	check_result(&listing->result);
	check_printable(listing->user);
	check_printable(listing->command_line);
}

void fuzz_one(struct slice input)
{
	const struct exec_options options = {.argv = (const char *[]){"true", NULL},
					     .capture = true,
					     .capture_limit = CAPTURE_LIMIT};
	struct exec_result result;
	struct agent_mock agent;
	struct err err;

	agent_mock_open(&agent, input);
	if (!exec_run(&agent.dialer, &options, &result, &err))
		check_result(&result);
	exec_result_free(&result);
	check(exec_list(&agent.dialer, check_listing, NULL, &err) <= 0);
	agent_mock_close(&agent);
}

static void put_integers(struct buf *out, uint16_t first_tag, uint16_t last_tag)
{
	for (uint16_t tag = first_tag; tag <= last_tag; tag++)
		put_u64(out, tag, 1);
}

void fuzz_seeds(void)
{
	struct buf seed = {0};

	IN_FIELD (&seed, AGENT_STARTED)
		put_integers(&seed, TAG_COMMAND, TAG_PID);
	put_str(&seed, AGENT_STDOUT, "out");
	put_str(&seed, AGENT_STDERR, "err");
	IN_FIELD (&seed, AGENT_DROPPED)
		put_integers(&seed, TAG_STDOUT_BYTES, TAG_STDERR_BYTES);
	IN_FIELD (&seed, AGENT_EXIT) {
		put_integers(&seed, TAG_OUTCOME, TAG_PEAK_BYTES);
		put_integers(&seed, TAG_FORKS_REFUSED, TAG_DISK_FULL);
	}
	seed_add(&seed);
	IN_FIELD (&seed, FRAME_ERROR) {
		put_u64(&seed, ERROR_CODE, ENOENT);
		put_str(&seed, ERROR_MESSAGE, "not \033[1mfound\xc2\x9b");
		put_u64(&seed, TAG_EXIT_CODE, 127);
	}
	seed_add(&seed);
	IN_FIELD (&seed, AGENT_COMMAND) {
		put_integers(&seed, TAG_COMMAND, TAG_ATTACHED);
		put_integers(&seed, TAG_OUTCOME, TAG_PEAK_BYTES);
		put_str(&seed, TAG_USER, "user");
		put_str(&seed, TAG_ARG, "sleep\n");
	}
	put_bytes(&seed, FRAME_OK, "", 0);
	seed_add(&seed);
}
