/* What the guests run. */
#include "tools/bench/bench.h"
#include "vmm/client/exec.h"

#define COMMAND_MS 600000

int guest_exec(const struct dialer *dialer, const char *const *argv, struct buf *output,
	       struct err *err)
{
	const struct exec_options options = {
		.argv = argv, .capture = true, .timeout_ms = COMMAND_MS};
	struct exec_result result;
	int rc = exec_run(dialer, &options, &result, err);

	if (!rc && exec_exit_status(&result))
		rc = err_set(err, ECHILD,
			     "%s failed in the guest with status %d (is --mem large enough?)",
			     argv[0], exec_exit_status(&result));
	if (!rc && output)
		buf_printf(output, "%.*s", (int)result.out.bytes.len, result.out.bytes.data);
	exec_result_free(&result);
	return rc;
}
