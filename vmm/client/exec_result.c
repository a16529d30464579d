#include "vmm/client/exec_result.h"

#include <signal.h>
#include <stdio.h>

#include "vmm/base/text.h"

void exec_result_read_identity(struct exec_result *result, struct fields *in)
{
	result->command = get_u64_max(in, TAG_COMMAND, INT64_MAX);
	result->pid = get_u64_max(in, TAG_PID, INT32_MAX);
	result->running = true;
	in->bad |= !result->command;
}

static uint64_t get_usage(struct fields *in, uint16_t tag)
{
	return min_u64(get_u64_or(in, tag, 0), INT64_MAX);
}

void exec_result_read_exit(struct exec_result *result, struct fields *in)
{
	result->running = false;
	result->outcome = (enum agent_outcome)get_u64_max(in, TAG_OUTCOME, OUTCOME_OUT_OF_MEMORY);
	if (has_field(in, TAG_SIGNAL) || result->outcome == OUTCOME_SIGNALLED) {
		result->signal = (int)get_u64_max(in, TAG_SIGNAL, NSIG - 1);
		in->bad |= !result->signal;
	} else {
		result->exit_code = (int)get_u64_max(in, TAG_EXIT_CODE, 255);
	}
	result->wall_us = get_usage(in, TAG_WALL_US);
	result->cpu_us = get_usage(in, TAG_CPU_US);
	result->peak_bytes = get_usage(in, TAG_PEAK_BYTES);
	result->forks_refused = get_usage(in, TAG_FORKS_REFUSED);
	result->oom_kills = get_usage(in, TAG_OOM_KILLS);
	result->disk_full = get_u64_or(in, TAG_DISK_FULL, 0);
}

void exec_result_read_denials(struct exec_result *result, const struct fields *in)
{
	for (struct slice rest = in->all, record; field_next_tagged(&rest, TAG_DENIED, &record);)
		put_bytes(&result->denied, TAG_DENIED, record.data, record.len);
}

bool exec_next_denial(struct slice *rest, struct exec_denial *denial)
{
	struct slice record;

	if (!field_next_tagged(rest, TAG_DENIED, &record))
		return false;

	struct fields in = fields_of(record);

	denial->host = get_str(&in, DENIED_HOST);
	denial->protocol = get_str(&in, DENIED_PROTOCOL);
	denial->reason = get_str(&in, DENIED_REASON);
	denial->fix = get_str(&in, DENIED_FIX);
	denial->port = (uint16_t)get_u64_max(&in, DENIED_PORT, UINT16_MAX);
	return true;
}

int exec_result_read_refusal(struct exec_result *result, const struct frame *frame, struct err *err)
{
	struct fields in = fields_of(frame->payload);
	uint64_t exit_code = get_u64_or(&in, TAG_EXIT_CODE, 0);
	int rc = frame_error(frame, err);
	SCOPED_BUF safe = {0};

	if (result->command || (exit_code != 126 && exit_code != 127))
		return rc;
	result->exit_code = (int)exit_code;
	text_escape(&safe, slice_of_str(err->text), TEXT_ONE_LINE);

	size_t len = min_u64(safe.len, sizeof(result->message) - 1);

	while (len && len < safe.len && (safe.data[len] & 0xc0) == 0x80)
		len--; /* do not cut a character in two */
	if (len)
		memcpy(result->message, safe.data, len);
	result->message[len] = '\0';
	return 0;
}

void exec_result_explain(struct exec_result *result, uint64_t timeout_ms, uint64_t lost)
{
	SCOPED_BUF text = {0};

	if (result->outcome == OUTCOME_TIMED_OUT)
		buf_printf(&text, "the command timed out after %s (--timeout sets the limit)",
			   format_duration(timeout_ms ? timeout_ms : result->wall_us / 1000).text);
	if (result->outcome == OUTCOME_OUT_OF_MEMORY)
		buf_printf(&text, "the command ran out of memory (--mem gives a sandbox more)");
	else if (result->oom_kills)
		buf_printf(
			&text,
			"%sa process of the command ran out of memory (--mem gives a sandbox more)",
			text.len ? "; " : "");
	if (result->forks_refused)
		buf_printf(&text, "%sthe process limit was reached (--pids sets it)",
			   text.len ? "; " : "");
	if (result->disk_full)
		buf_printf(&text, "%sthe sandbox's disk is full (--disk gives a sandbox more)",
			   text.len ? "; " : "");
	if (lost)
		buf_printf(&text, "%s%s of output was dropped while no client was attached",
			   text.len ? "; " : "", format_size(lost).text);
	if (text.len)
		text_copy(result->message, sizeof(result->message), (char *)text.data);
}

void exec_result_free(struct exec_result *result)
{
	buf_free(&result->out.bytes);
	buf_free(&result->err.bytes);
	buf_free(&result->denied);
}

int exec_exit_status(const struct exec_result *result)
{
	if (result->outcome == OUTCOME_TIMED_OUT)
		return EXIT_TIMED_OUT;
	return result->signal ? 128 + result->signal : result->exit_code;
}

const char *exec_outcome_name(enum agent_outcome outcome)
{
	static const char *const names[] = {
		[OUTCOME_EXITED] = "exited",
		[OUTCOME_SIGNALLED] = "signalled",
		[OUTCOME_TIMED_OUT] = "timed-out",
		[OUTCOME_OUT_OF_MEMORY] = "out-of-memory",
	};

	return names[outcome];
}
