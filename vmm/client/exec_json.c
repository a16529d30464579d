#include "vmm/client/exec_json.h"

#include <stdio.h>

static json_t *json_base64(struct slice bytes)
{
	static const char digits[] =
		"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
	SCOPED_BUF text = {0};

	for (size_t at = 0; at < bytes.len; at += 3) {
		size_t len = min_u64(bytes.len - at, 3);
		uint8_t in[3] = {0};

		memcpy(in, bytes.data + at, len);

		const char out[] = {digits[in[0] >> 2], digits[(in[0] & 3) << 4 | in[1] >> 4],
				    digits[(in[1] & 15) << 2 | in[2] >> 6], digits[in[2] & 63]};

		buf_append(&text, out, len + 1);
		buf_append(&text, "==", 3 - len);
	}
	return text.failed ? NULL : json_text(buf_slice(&text));
}

static void describe_stream(json_t *object, const char *name, const struct exec_output *output)
{
	struct slice bytes = buf_slice(&output->bytes);
	json_t *text = json_text(bytes);
	char key[32];

	/* Replacing a bad byte lengthens the text, and then the exact bytes are given as well. */
	if (json_string_length(text) != bytes.len) {
		snprintf(key, sizeof(key), "%s_base64", name);
		json_object_set_new(object, key, json_base64(bytes));
	}
	json_object_set_new(object, name, text);
	snprintf(key, sizeof(key), "%s_dropped", name);
	json_object_set_new(object, key, json_integer((json_int_t)output->dropped));
}

void describe_result(json_t *object, const struct exec_result *result)
{
	bool ended = !result->running;

	json_object_update_new(
		object,
		json_pack("{s:I, s:I, s:s, s:o, s:o, s:f, s:f, s:I}", "command",
			  (json_int_t)result->command, "pid", (json_int_t)result->pid, "outcome",
			  ended ? exec_outcome_name(result->outcome) : "running", "exit_code",
			  ended ? json_integer(exec_exit_status(result)) : json_null(), "signal",
			  ended && result->signal ? json_integer(result->signal) : json_null(),
			  "wall_ms", (double)result->wall_us / 1000, "cpu_ms",
			  (double)result->cpu_us / 1000, "peak_memory_bytes",
			  (json_int_t)result->peak_bytes));
}

static json_t *describe_denied(const struct exec_result *result)
{
	struct slice rest = buf_slice(&result->denied);
	json_t *array = json_array();

	for (struct exec_denial denial; exec_next_denial(&rest, &denial);)
		json_array_append_new(array, json_pack("{s:o, s:o, s:o, s:o, s:o}", "host",
						       json_text_or_null(denial.host), "port",
						       json_count_or_null(denial.port), "protocol",
						       json_text_or_null(denial.protocol), "reason",
						       json_text_or_null(denial.reason), "allow",
						       json_text_or_null(denial.fix)));
	return array;
}

json_t *exec_json(const struct exec_result *result)
{
	json_t *object = json_object();

	describe_result(object, result);
	json_object_update_new(object, json_pack("{s:o, s:o, s:b}", "forks_refused",
						 json_count(result->forks_refused), "oom_kills",
						 json_count(result->oom_kills), "disk_full",
						 result->disk_full));
	describe_stream(object, "stdout", &result->out);
	describe_stream(object, "stderr", &result->err);
	json_object_set_new(object, "denied", describe_denied(result));
	json_object_set_new(object, "message", json_text_or_null(result->message));
	return object;
}
