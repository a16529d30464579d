#include "vmm/client/warm.h"

#include <unistd.h>

#include "snapshot/image_config.h"
#include "vmm/base/deadline.h"
#include "vmm/base/text.h"
#include "vmm/client/exec.h"

#define POLL_EVERY_US 50000
#define CAPTURE_BYTES MIB
#define REHEARSAL_MS 60000
#define MAX_REHEARSAL_WORDS 16
/* The end of the output has the reason, and this much of it fits in a message. */
#define QUOTED_BYTES 300

static struct slice last_words(const struct exec_result *result)
{
	struct slice text =
		buf_slice(result->err.bytes.len ? &result->err.bytes : &result->out.bytes);

	if (!text.len)
		return slice_of_str(result->message[0] ? result->message : "it printed nothing");
	while (text.len && text.data[text.len - 1] == '\n')
		text.len--;

	size_t skipped = text.len - min_u64(text.len, QUOTED_BYTES);

	return (struct slice){text.data + skipped, text.len - skipped};
}

static int report_failure(const char *which, const struct exec_result *result, struct err *err)
{
	struct slice words = last_words(result);

	return err_set(err, ECANCELED, "its %s command ended with status %d: %.*s", which,
		       exec_exit_status(result), (int)words.len, words.data);
}

static int run_shell(const struct dialer *dialer, const char *text, struct exec_options options,
		     struct exec_result *result, struct err *err)
{
	options.argv = (const char *const[]){IMAGE_SHELL, "-c", text, NULL};
	options.capture = true;
	options.capture_limit = CAPTURE_BYTES;
	return exec_run(dialer, &options, result, err);
}

/* One that ends with 0 may have left a daemon behind. */
static int check_start(const struct dialer *dialer, struct exec_result *start, struct err *err)
{
	const struct exec_options options = {.capture = true, .capture_limit = CAPTURE_BYTES};
	int rc = start->running ? exec_signal(dialer, start->command, 0, err) : 0;

	if (rc == -ESRCH)
		rc = exec_attach(dialer, start->command, &options, start, err);
	if (rc || start->running || (start->command && !exec_exit_status(start)))
		return rc;
	return report_failure("start", start, err);
}

/* Returns 1 if it is worth asking again. */
static int ask_if_ready(const struct dialer *dialer, const char *ready, uint64_t deadline,
			struct exec_result *start, struct err *err)
{
	uint64_t left_ms = (deadline - min_u64(deadline, monotonic_ns())) / NS_PER_MS;
	SCOPED_EXEC_RESULT result = {0};
	int rc = run_shell(dialer, ready, (struct exec_options){.timeout_ms = left_ms + 1000},
			   &result, err);

	if (rc || (rc = check_start(dialer, start, err)) || !exec_exit_status(&result))
		return rc;
	rc = report_failure("ready", &result, err);
	if (monotonic_ns() >= deadline)
		return -ETIMEDOUT;
	/* A signal for this process is passed to the command, and would otherwise be lost. */
	return result.command && !result.signal ? 1 : rc;
}

int warm_start(const struct dialer *dialer, struct slice config, struct err *err)
{
	struct fields in = fields_of(config);
	const char *command = get_str_or(&in, CONFIG_START, NULL);
	const char *ready = get_str_or(&in, CONFIG_READY, "");
	uint64_t limit_ms = min_u64(
		get_u64_or(&in, CONFIG_READY_MS, deadline_scaled_ms(DEFAULT_READY_MS)), UINT32_MAX);
	uint64_t deadline = monotonic_ns() + limit_ms * NS_PER_MS;
	SCOPED_EXEC_RESULT start = {0};

	if (!command)
		return 0;

	int rc = run_shell(dialer, command, (struct exec_options){.detach = true}, &start, err);

	while (!rc && (rc = ask_if_ready(dialer, ready, deadline, &start, err)) > 0) {
		usleep(POLL_EVERY_US);
		rc = 0;
	}
	if (rc == -ETIMEDOUT && monotonic_ns() >= deadline)
		err_format_prefix(err,
				  "it was not ready within %s (--ready-timeout sets the limit)",
				  format_duration(limit_ms).text);
	/* What only a first request does is then done before the snapshot, and not in each clone.
	 */
	return rc || !has_field(&in, CONFIG_REHEARSE) ? rc : warm_rehearse(dialer, config, err);
}

int warm_rehearse(const struct dialer *dialer, struct slice config, struct err *err)
{
	const char *argv[MAX_REHEARSAL_WORDS + 1] = {0};
	const struct exec_options options = {
		.argv = argv, .capture = true, .capture_limit = KIB, .timeout_ms = REHEARSAL_MS};
	SCOPED_EXEC_RESULT result = {0};
	struct slice word;

	for (size_t i = 0;
	     i < MAX_REHEARSAL_WORDS && field_next_tagged(&config, CONFIG_REHEARSE, &word); i++)
		argv[i] = value_str(word);
	return argv[0] ? exec_run(dialer, &options, &result, err) : exec_true(dialer, err);
}
