/* `py`: hands code to a Python that stays, at the cost of a static program's start. */
#include <getopt.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "guest/interpreter/protocol.h"
#include "guest/interpreter/relay.h"
#include "guest/interpreter/server.h"
#include "vmm/base/fd.h"
#include "vmm/base/fields.h"
#include "vmm/base/text.h"

/* How often a queued call moves on to a new process, when the one that it waited for has gone. */
#define MAX_ATTEMPTS 4

static const char usage[] =
	"Usage: py [--json] [--context ID] [--env NAME=VALUE]... [--] CODE\n"
	"       py [--json] --create [--cwd DIR] | --list | --restart ID | --remove ID\n"
	"       py --start | --stop | --serve | --warm-up\n"
	"\n"
	"Runs Python code in an interpreter that keeps its variables. CODE is - for stdin.\n"
	"\n"
	"  --json            print one JSON object a line\n"
	"  --context ID      run in this context, and not in `default`\n"
	"  --env NAME=VALUE  set a variable for this call\n"
	"  --create          make a context with variables of its own, and print its id\n"
	"  --cwd DIR         the new context's directory\n"
	"  --list            list the contexts\n"
	"  --restart ID      end a context's code, and forget its variables\n"
	"  --remove ID       end a context\n"
	"  --start           start the server in the background, unless it runs\n"
	"  --stop            end the server and all contexts\n"
	"  --serve           be the server, with NumPy, matplotlib and pandas preloaded\n"
	"  --warm-up         rehearse a call that leaves no trace; fails if no server runs\n";

/* An action's option has the value of its frame. */
enum {
	SERVE = 64,
	HELP,
	JSON,
	CONTEXT,
	ENV,
	CWD
};

struct call {
	int action;
	bool json;
	const char *context, *cwd, *code;
	struct buf overrides;
};

static int take_option(struct call *call, int option, struct err *err)
{
	if (option == JSON) {
		call->json = true;
	} else if (option == CONTEXT) {
		call->context = optarg;
	} else if (option == CWD) {
		call->cwd = optarg;
	} else if (option == ENV) {
		if (optarg[0] == '=' || !strchr(optarg, '='))
			return err_set(err, EINVAL, "--env needs NAME=VALUE, not '%s'", optarg);
		buf_append(&call->overrides, optarg, strlen(optarg) + 1);
	} else if (call->action != PY_RUN) {
		return err_set(err, EINVAL, "give only one action (see py --help)");
	} else {
		call->action = option;
		call->context = optarg ? optarg : call->context;
	}
	return 0;
}

static int parse(int argc, char **argv, struct call *call, struct err *err)
{
	static const struct option options[] = {
		{"json", no_argument, NULL, JSON},
		{"context", required_argument, NULL, CONTEXT},
		{"env", required_argument, NULL, ENV},
		{"cwd", required_argument, NULL, CWD},
		{"create", no_argument, NULL, PY_CREATE},
		{"list", no_argument, NULL, PY_LIST},
		{"restart", required_argument, NULL, PY_RESTART},
		{"remove", required_argument, NULL, PY_REMOVE},
		{"start", no_argument, NULL, PY_FIND},
		{"stop", no_argument, NULL, PY_STOP},
		{"serve", no_argument, NULL, SERVE},
		{"warm-up", no_argument, NULL, PY_WARM_UP},
		{"help", no_argument, NULL, HELP},
		{0},
	};
	int rc = 0;

	for (int at = 1, option;
	     !rc && (option = getopt_long(argc, argv, "+:", options, NULL)) >= 0; at = optind) {
		if (option == ':')
			return err_set(err, EINVAL, "%s needs a value", argv[at]);
		if (option == '?')
			return err_set(
				err, EINVAL,
				"unknown option %s (see py --help, or put -- before the code)",
				argv[at]);
		rc = take_option(call, option, err);
	}
	if (rc)
		return rc;
	if (call->action == PY_RUN && argc - optind != 1)
		return err_set(err, EINVAL, "give the code as one last argument, or - for stdin");
	if (call->action != PY_RUN && (optind < argc || call->overrides.len))
		return err_set(err, EINVAL, "this action takes neither code nor --env");
	if (call->cwd && call->action != PY_CREATE)
		return err_set(err, EINVAL, "--cwd goes with --create");
	if (!*call->context)
		return err_set(err, EINVAL, "a context's id cannot be empty (see py --list)");
	call->code = argv[optind];
	return 0;
}

static int put_code(struct buf *request, const char *code, struct err *err)
{
	SCOPED_BUF input = {0};
	bool is_piped = !strcmp(code, "-");
	int rc = is_piped ? fd_read_to_end(STDIN_FILENO, &input, PY_MAX_CODE_BYTES) : 0;
	struct slice text = is_piped ? buf_slice(&input) : slice_of_str(code);

	if (rc == -EFBIG)
		return err_set(err, rc, "the code is larger than %s (put data in a file)",
			       format_size(PY_MAX_CODE_BYTES).text);
	if (rc)
		return err_sys(err, rc, "cannot read the code");
	put_bytes(request, PY_TAG_CODE, text.data, text.len);
	return 0;
}

static int make_request(const struct call *call, struct buf *request, struct err *err)
{
	char here[PATH_MAX];
	const char *cwd = getcwd(here, sizeof(here)) ? here : "/";
	size_t begun = put_begin(request, PY_TAG_ENVIRONMENT);

	for (char **variable = environ; *variable; variable++)
		buf_append(request, *variable, strlen(*variable) + 1);
	put_end(request, begun);
	put_bytes(request, PY_TAG_OVERRIDES, call->overrides.data, call->overrides.len);
	put_bytes(request, PY_TAG_CONTEXT, call->context, strlen(call->context));
	begun = put_begin(request, PY_TAG_CWD);
	if (!call->cwd || call->cwd[0] != '/')
		buf_append(request, cwd, strlen(cwd));
	if (call->cwd)
		buf_printf(request, "%s%s", call->cwd[0] == '/' || !cwd[1] ? "" : "/", call->cwd);
	put_end(request, begun);
	if (call->json)
		put_u64(request, PY_TAG_JSON, 1);

	int rc = call->code ? put_code(request, call->code, err) : 0;

	return !rc && (request->failed || call->overrides.failed)
		       ? err_sys(err, ENOMEM, "cannot hold the code")
		       : rc;
}

/* This and the next two return the exit status, or a negative errno. */
static int ask_supervisor(const struct call *call, uint16_t type, const struct buf *request,
			  struct err *err)
{
	bool may_start = call->action != PY_WARM_UP && type != PY_STOP && type != PY_EXPLAIN;
	SCOPED_FD fd = may_start ? server_reach(err) : server_connect(NULL, err);
	struct relay_result result;

	if (fd < 0)
		return fd == -ECONNREFUSED && type == PY_STOP ? 0 : fd;

	int rc = relay_request(fd, type, buf_slice(request), call->json, &result, err);

	if (rc == -EPIPE && type == PY_STOP)
		return 0;
	return rc ? rc : result.status;
}

static int explain_death(const struct call *call, uint64_t pid)
{
	SCOPED_BUF request = {0};
	struct err ignored; /* the call's own message says more */

	put_u64(&request, PY_TAG_PID, pid);
	if (call->json)
		put_u64(&request, PY_TAG_JSON, 1);
	return ask_supervisor(call, PY_EXPLAIN, &request, &ignored);
}

static int ask_context(const struct call *call, const struct buf *request, struct err *err)
{
	int rc = 0;

	for (int attempt = 0; attempt < MAX_ATTEMPTS; attempt++) {
		if (attempt && (rc = ask_supervisor(call, PY_FIND, request, err)))
			return rc;

		SCOPED_FD fd = server_connect(call->context, err);
		struct relay_result result = {0};

		rc = fd < 0 ? fd
			    : relay_request(fd, (uint16_t)call->action, buf_slice(request),
					    call->json, &result, err);
		if (rc != -EPIPE && rc != -ECONNREFUSED)
			return rc ? rc : result.status;
		if (result.context_pid)
			return explain_death(call, result.context_pid);
	}
	return rc;
}

static int perform(const struct call *call, struct err *err)
{
	SCOPED_BUF request = {0};

	if (call->action == HELP)
		return fputs(usage, stdout) < 0;

	int rc = server_check_scope(err);

	if (rc)
		return rc;
	if (call->action == SERVE)
		return server_become(err);
	if ((rc = make_request(call, &request, err)))
		return rc;
	if (call->action == PY_RUN || call->action == PY_WARM_UP)
		return ask_context(call, &request, err);
	return ask_supervisor(call, (uint16_t)call->action, &request, err);
}

int main(int argc, char **argv)
{
	struct call call = {.action = PY_RUN, .context = PY_DEFAULT_CONTEXT};
	SCOPED_BUF message = {0};
	struct err err;
	int rc = parse(argc, argv, &call, &err);

	if (!rc)
		rc = perform(&call, &err);
	buf_free(&call.overrides);
	if (rc >= 0)
		return rc;
	text_escape(&message, slice_of_str(err.text), TEXT_ONE_LINE);
	fprintf(stderr, "py: %.*s\n", (int)message.len, message.data);
	return EXIT_VMM_FAILED;
}
