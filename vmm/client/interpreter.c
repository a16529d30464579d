#include "vmm/client/interpreter.h"

#include "snapshot/image_config.h"
#include "vmm/base/text.h"
#include "vmm/client/copy.h"
#include "vmm/client/exec.h"
#include "vmm/client/install.h"

#define ON_DISK "/usr/local"
#define IN_MEMORY "/run/vmm/interpreter"
#define START_MS 120000
#define EXIT_NOT_FOUND 127

void interpreter_put_config(struct buf *config)
{
	put_str(config, CONFIG_START, "exec " INTERPRETER_ON_DISK " --serve");
	put_str(config, CONFIG_READY, INTERPRETER_ON_DISK " --warm-up");
	put_str(config, CONFIG_REHEARSE, INTERPRETER_ON_DISK);
	put_str(config, CONFIG_REHEARSE, "--warm-up");
}

static int copy_files(const struct dialer *dialer, const char *prefix, struct err *err)
{
	struct file_path tree;
	struct copy_spec spec;
	SCOPED_BUF text = {0};
	int rc = install_path(INTERPRETER_TREE, &tree, err);

	if (rc)
		return rc;
	buf_printf(&text, "%s:%s", tree.text, prefix);
	rc = text.failed ? err_sys(err, ENOMEM, "cannot name its files")
			 : copy_spec_parse((char *)text.data, &spec, err);
	if (!rc)
		rc = copy_spec_send(dialer, &spec, "0:0", err);
	return rc ? err_wrap(err, rc, "cannot install the Python interpreter") : 0;
}

int interpreter_install(const struct dialer *dialer, struct err *err)
{
	return copy_files(dialer, ON_DISK, err);
}

int interpreter_add(const struct dialer *dialer, struct err *err)
{
	return copy_files(dialer, IN_MEMORY, err);
}

/* Returns 1 if the guest has no such program. */
static int start(const struct dialer *dialer, const char *program, const char *user,
		 struct err *err)
{
	const struct exec_options options = {
		.argv = (const char *const[]){program, "--start", NULL},
		.user = user,
		.timeout_ms = START_MS,
		.capture = true,
		.capture_limit = 512,
	};
	struct exec_result result;
	int rc = exec_run(dialer, &options, &result, err);

	if (!rc && !result.pid && result.exit_code == EXIT_NOT_FOUND) {
		rc = 1;
	} else if (!rc && exec_exit_status(&result)) {
		SCOPED_BUF said = {0};
		struct slice line = buf_slice(&result.err.bytes);
		const uint8_t *end = line.len ? memchr(line.data, '\n', line.len) : NULL;

		line.len = end ? (size_t)(end - line.data) : line.len;
		text_escape(&said, line.len ? line : slice_of_str(result.message), TEXT_ONE_LINE);
		rc = err_set(err, ENOEXEC, "cannot start the Python interpreter: %.*s",
			     (int)said.len, said.len ? (char *)said.data : "");
	}
	exec_result_free(&result);
	return rc;
}

int interpreter_ensure(const struct dialer *dialer, const char *user, const char **program,
		       struct err *err)
{
	int rc = start(dialer, *program = INTERPRETER_ON_DISK, user, err);

	if (rc > 0)
		rc = start(dialer, *program = INTERPRETER_IN_MEMORY, user, err);
	if (rc > 0 && !(rc = interpreter_add(dialer, err)))
		rc = start(dialer, *program, user, err);
	return rc > 0 ? err_set(err, ENOENT, "the guest has lost %s", *program) : rc;
}
