#include "vmm/cli/execution.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "vmm/cli/denied.h"

#define DEFAULT_TIMEOUT_MS (10 * 60 * 1000ULL)

int complete_variable(const char **variable, struct err *err)
{
	const char *name = *variable;
	char *whole;

	if (name[0] == '=' || !name[0])
		return err_set(err, EINVAL, "--env needs NAME=value, not '%s'", name);
	if (strchr(name, '='))
		return 0;

	const char *value = getenv(name);

	if (!value)
		return err_set(err, EINVAL, "--env %s: no such variable is set here (use %s=value)",
			       name, name);
	if (asprintf(&whole, "%s=%s", name, value) < 0)
		return err_sys(err, ENOMEM, "cannot read the arguments");
	*variable = whole;
	return 0;
}

int read_exec_options(const struct arguments *arguments, struct exec_options *options,
		      struct err *err)
{
	bool open_ended = arguments->interactive || arguments->tty || arguments->detach;

	*options = (struct exec_options){
		.argv = arguments->command,
		.env = arguments->env.word,
		.cwd = arguments->cwd,
		.user = arguments->user,
		.timeout_ms = arguments->timeout_ms,
		.interactive = arguments->interactive,
		.tty = arguments->tty,
		.detach = arguments->detach,
		.capture = arguments->json,
		.no_net = arguments->no_net,
		.writable = arguments->writable.word,
	};
	if (options->timeout_ms == NOT_GIVEN)
		options->timeout_ms = open_ended ? 0 : DEFAULT_TIMEOUT_MS;
	if (arguments->atomic && arguments->detach)
		return err_set(err, EINVAL,
			       "--atomic waits for the command's result, so drop --detach");
	for (size_t i = 0; i < arguments->env.count; i++) {
		int rc = complete_variable(&arguments->env.word[i], err);

		if (rc)
			return rc;
	}
	return 0;
}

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

int show_result(const struct arguments *arguments, const struct exec_result *result,
		const char *sandbox, json_t *extra, struct err *err)
{
	int status = result->running ? 0 : exec_exit_status(result);

	if (!arguments->json) {
		json_decref(extra);
		print_denied(result, sandbox);
		if (result->message[0])
			fprintf(stderr, "vmm: %s\n", result->message);
		if (result->running)
			printf("%" PRIu64 "\n", result->command);
		return status;
	}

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
	if (extra)
		json_object_update_new(object, extra);

	int rc = print_json(object, err);

	return rc ? rc : status;
}
