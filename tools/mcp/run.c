#include "tools/mcp/run.h"

#include <signal.h>

#include "tools/mcp/arguments.h"
#include "vmm/base/deadline.h"
#include "vmm/base/text.h"
#include "vmm/client/exec_result.h"

#define MAX_DENIALS 8
#define EXIT_NOT_FOUND 127
/* The agent itself waits up to 2 s for killed processes to go. */
#define KILL_MS 5000

struct run run_new(struct call *call)
{
	const struct mcp_limits *limits = call->boxes->limits;
	uint64_t seconds =
		argument_count(call->arguments, "timeout", RUN_DEFAULT_TIMEOUT_MS / 1000);

	return (struct run){
		.call = call,
		.options.timeout_ms = min_u64(seconds * 1000, limits->timeout_ms),
		.out.limit = limits->output_bytes,
		.err.limit = limits->output_bytes,
	};
}

void run_free(struct run *run)
{
	clip_free(&run->out);
	clip_free(&run->err);
	exec_result_free(&run->result);
}

/* Returns 1 after the last frame. */
static int take_frame(struct run *run, const struct frame *frame, struct err *err)
{
	struct exec_result *result = &run->result;

	if (frame->type == FRAME_ERROR) {
		int rc = exec_result_read_refusal(result, frame, err);

		return rc ? rc : 1;
	}
	if (result->command && frame->type == AGENT_STDOUT && run->take_stdout) {
		run->take_stdout(run->context, frame->payload);
		return 0;
	}
	if (result->command && (frame->type == AGENT_STDOUT || frame->type == AGENT_STDERR)) {
		clip_add(frame->type == AGENT_STDOUT ? &run->out : &run->err, frame->payload);
		return 0;
	}

	struct fields in = fields_of(frame->payload);

	if (frame->type != (result->command ? AGENT_EXIT : AGENT_STARTED))
		return agent_stream_garbled(err);
	if (frame->type == AGENT_STARTED) {
		exec_result_read_identity(result, &in);
	} else {
		exec_result_read_exit(result, &in);
		exec_result_read_denials(result, &in);
		exec_result_explain(result, run->options.timeout_ms, 0);
	}
	return in.bad ? agent_stream_garbled(err) : frame->type == AGENT_EXIT;
}

/* Until it has started there is nothing to kill, so it cannot be abandoned. */
static int follow(struct run *run, struct agent_stream *stream, uint64_t deadline, bool may_abandon,
		  struct err *err)
{
	struct frame frame;
	int rc;

	do
		rc = call_next_frame(run->call, stream, deadline,
				     may_abandon && run->result.command, &frame, err);
	while (!rc && !(rc = take_frame(run, &frame, err)));
	return rc < 0 ? rc : 0;
}

int run_program(struct run *run, struct err *err)
{
	SCOPED_STREAM stream = {.fd = -1};

	exec_result_free(&run->result);
	run->result = (struct exec_result){0};
	run->options.interactive = run->input.len;

	int rc = exec_make_request(&run->options, &stream.out, err);

	if (rc || (rc = call_dial(run->call, &stream, err)))
		return rc;
	if (run->input.len)
		call_put_stream(&stream, AGENT_STDIN, run->input);
	/* The agent enforces the timeout. The deadline is for one that has hung. */
	rc = follow(run, &stream,
		    deadline_after_ms(AGENT_SILENCE_MS) + run->options.timeout_ms * NS_PER_MS, true,
		    err);
	if (rc != -ECANCELED || !call_is_abandoned(run->call))
		return rc;

	/* On its own connection, a signal could be stuck behind stdin that is never read. */
	struct dialer dialer = sandbox_dialer(&run->call->box->sandbox);

	rc = exec_signal(&dialer, run->result.command, SIGKILL, err);
	return rc ? rc : follow(run, &stream, deadline_after_ms(KILL_MS), false, err);
}

bool run_found_nothing(const struct run *run)
{
	return !run->result.command && run->result.exit_code == EXIT_NOT_FOUND;
}

void run_report_output(const struct run *run)
{
	struct output *output = &run->call->output;
	size_t limit = run->out.limit;
	/* Each stream has half of the limit, and whatever the other leaves. */
	size_t for_err = min_u64(run->err.total, limit - min_u64(run->out.total, limit / 2));

	clip_render(&run->out, limit - for_err, &output->text);
	if (!run->err.total)
		return;
	output_note(output, "stderr");
	output_end_line(output);
	clip_render(&run->err, for_err, &output->text);
}

static void report_denials(struct output *output, struct slice rest)
{
	size_t count = 0;

	for (struct exec_denial denial; exec_next_denial(&rest, &denial);) {
		SCOPED_BUF line = {0};

		if (++count > MAX_DENIALS)
			continue;
		buf_printf(&line, "%s", denial.host);
		if (denial.port)
			buf_printf(&line, " port %u", denial.port);
		if (denial.reason[0])
			buf_printf(&line, ": %s", denial.reason);
		if (denial.fix[0])
			buf_printf(&line, "; only the user can allow it, with --allow %s",
				   denial.fix);
		output_note(output, "the network denied %s", line.len ? (char *)line.data : "");
	}
	if (count > MAX_DENIALS)
		output_note(output, "the network denied %zu more", count - MAX_DENIALS);
}

void run_report_end(const struct run *run)
{
	struct output *output = &run->call->output;
	const struct exec_result *result = &run->result;

	report_denials(output, buf_slice(&result->denied));
	if (result->outcome == OUTCOME_TIMED_OUT)
		output_note(output, "timed out after %s; a call's timeout can be up to %s",
			    format_duration(run->options.timeout_ms).text,
			    format_duration(run->call->boxes->limits->timeout_ms).text);
	else if (result->message[0])
		output_note(output, "%s", result->message);
	output->is_error |= exec_exit_status(result) != 0;
}
