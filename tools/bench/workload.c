/* What the guests run. */
#include "tools/bench/bench.h"
#include "vmm/client/copy.h"
#include "vmm/client/exec.h"

#define COMMAND_MS 600000
#define NUMPY_SOCKET "/tmp/vmm-bench-numpy"
#define NOT_FOUND 127

/* Returns its exit status, or a negative errno. */
static int run_in_guest(const struct dialer *dialer, const char *const *argv, struct buf *output,
			struct err *err)
{
	const struct exec_options options = {
		.argv = argv, .capture = true, .timeout_ms = COMMAND_MS};
	struct exec_result result;
	int rc = exec_run(dialer, &options, &result, err);
	const struct buf *said = &result.err.bytes;

	if (!rc && (rc = exec_exit_status(&result)))
		err_format(err, 0,
			   "%s failed in the guest with status %d (is --mem large enough?) %.*s",
			   argv[0], rc, (int)min_u64(said->len, 200),
			   said->len ? (char *)said->data : "");
	if (!rc && output)
		buf_printf(output, "%.*s", (int)result.out.bytes.len,
			   result.out.bytes.len ? (char *)result.out.bytes.data : "");
	exec_result_free(&result);
	return rc;
}

int guest_exec(const struct dialer *dialer, const char *const *argv, struct buf *output,
	       struct err *err)
{
	int status = run_in_guest(dialer, argv, output, err);

	return status > 0 ? -ECHILD : status;
}

int guest_install(const struct dialer *dialer, struct err *err)
{
	struct file_path program;
	int rc = install_path("lib/vmm/bench-guest", &program, err);

	return rc ? rc : copy_to_guest(dialer, program.text, GUEST_PROGRAM, NULL, err);
}

/* The parent exits once the child can be asked. */
static const char numpy_server[] =
	"import os, socket, sys\n"
	"try:\n"
	"    import numpy\n"
	"except ImportError:\n"
	"    sys.exit(127)\n"
	"server = socket.socket(socket.AF_UNIX)\n"
	"server.bind('" NUMPY_SOCKET "')\n"
	"server.listen()\n"
	"if os.fork():\n"
	"    os._exit(0)\n"
	"while True:\n"
	"    with server.accept()[0] as client:\n"
	"        client.sendall(str(eval(client.recv(4096))).encode())\n";

static const char *const ask_numpy[] = {
	GUEST_PROGRAM, "ask", NUMPY_SOCKET, "(numpy.arange(1000) ** 2).sum()", "332833500", NULL};

static int prepare_numpy(const struct dialer *dialer, struct err *err)
{
	int rc = run_in_guest(dialer, (const char *const[]){"python3", "-c", numpy_server, NULL},
			      NULL, err);

	if (rc == NOT_FOUND)
		return err_set(err, ESKIPPED, "the image has no Python with NumPy");
	if (rc || (rc = guest_install(dialer, err)))
		return rc > 0 ? -ECHILD : rc;
	return guest_exec(dialer, ask_numpy, NULL, err);
}

const struct workload workloads[] = {
	{"true", NULL, (const char *const[]){"true", NULL}, NULL},
	{"python", NULL, (const char *const[]){"python3", "-c", "1", NULL}, NULL},
	{"numpy", "devel", ask_numpy, prepare_numpy},
};
