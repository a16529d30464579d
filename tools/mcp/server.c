/*
 * The protocol's methods. Keepers are forks of this process, so it has one thread: tool calls run
 * in the order of their arrival, and everything else is answered while they wait for a guest.
 */
#include <signal.h>
#include <stdlib.h>

#include "tools/mcp/arguments.h"
#include "tools/mcp/toolbox.h"
#include "vmm/base/fd.h"

#define MAX_WAITING_CALLS 256
#define MAX_WAITING_BYTES (32 * MIB)
#define META "io.modelcontextprotocol/"

/* Newest first. The first has no handshake: each request names it. */
static const char versions[][sizeof("2026-07-28")] = {"2026-07-28", "2025-11-25", "2025-06-18",
						      "2025-03-26", "2024-11-05"};
#define STATELESS_VERSION 0
#define NEWEST_HANDSHAKE_VERSION 1

struct job {
	struct job *next;
	struct rpc_request request;
	bool is_stateless;
	const struct tool *tool;
	struct call call;
};

struct server {
	struct wire wire;
	struct boxes boxes;
	struct toolbox toolbox;
	struct job *jobs; /* the first is running, or is about to */
};

static int find_version(const json_t *given)
{
	const char *text = json_c_string(given);

	for (int i = 0; text && i < (int)ARRAY_LEN(versions); i++)
		if (!strcmp(text, versions[i]))
			return i;
	return -1;
}

static json_t *list_versions(void)
{
	json_t *list = json_array();

	for (size_t i = 0; i < ARRAY_LEN(versions); i++)
		json_array_append_new(list, json_string(versions[i]));
	return list;
}

static json_t *identity(void)
{
	return json_pack("{s:s, s:s}", "name", "vmm", "version", VMM_VERSION);
}

static void answer(struct server *server, struct rpc_request *request, bool is_stateless,
		   json_t *result)
{
	if (is_stateless)
		json_object_update_new(result, json_pack("{s:s, s:{s:o}}", "resultType", "complete",
							 "_meta", META "serverInfo", identity()));
	wire_answer(&server->wire, request, result);
}

/* The operator's options shape these results, so another process's may differ. */
static json_t *uncached(json_t *result)
{
	json_object_update_new(result,
			       json_pack("{s:i, s:s}", "ttlMs", 0, "cacheScope", "private"));
	return result;
}

static json_t *introduce(const struct server *server, json_t *result)
{
	json_object_update_new(result,
			       json_pack("{s:{s:{}}, s:o}", "capabilities", "tools", "instructions",
					 toolbox_instructions(server->boxes.options)));
	return result;
}

static void initialize(struct server *server, struct rpc_request *request, json_t *params)
{
	json_t *wanted = json_object_get(params, "protocolVersion");
	int version = find_version(wanted);

	if (version < NEWEST_HANDSHAKE_VERSION)
		version = NEWEST_HANDSHAKE_VERSION;
	if (json_is_string(wanted))
		answer(server, request, false,
		       introduce(server, json_pack("{s:s, s:o}", "protocolVersion",
						   versions[version], "serverInfo", identity())));
	else
		wire_refuse(&server->wire, request, RPC_INVALID_PARAMS,
			    "initialize needs a protocolVersion", NULL);
}

/* Returns where the next job goes, or NULL if too much is waiting. */
static struct job **end_of_queue(struct server *server, size_t bytes)
{
	struct job **place = &server->jobs;
	size_t count = 0;

	for (; *place; place = &(*place)->next, count++)
		bytes += (*place)->request.bytes;
	return count < MAX_WAITING_CALLS && bytes <= MAX_WAITING_BYTES ? place : NULL;
}

static int queue_call(struct server *server, const struct job *wanted, struct err *err)
{
	struct job **place = end_of_queue(server, wanted->request.bytes);

	if (!place || !(*place = malloc(sizeof(**place))))
		return err_set(err, EAGAIN,
			       "too many calls are waiting (try again once they have returned)");
	**place = *wanted;
	json_incref(wanted->call.arguments);
	return 0;
}

static void call_tool(struct server *server, struct rpc_request *request, bool is_stateless,
		      json_t *params)
{
	const char *name = json_c_string(json_object_get(params, "name"));
	json_t *arguments = json_object_get(params, "arguments");
	struct job job = {
		.request = *request,
		.is_stateless = is_stateless,
		.tool = name ? toolbox_find(&server->toolbox, name) : NULL,
		.call = {.wire = &server->wire, .boxes = &server->boxes, .arguments = arguments},
	};
	struct err err;

	if (!job.tool) {
		err_format(&err, 0, "there is no tool '%.100s' (tools/list has them)",
			   name ? name : "");
		wire_refuse(&server->wire, request, RPC_INVALID_PARAMS, err.text, NULL);
	} else if (arguments && !json_is_null(arguments) && !json_is_object(arguments)) {
		wire_refuse(&server->wire, request, RPC_INVALID_PARAMS,
			    "arguments must be an object", NULL);
	} else if (arguments_check(json_object_get(job.tool->listing, "inputSchema"), arguments,
				   &err) ||
		   queue_call(server, &job, &err)) {
		output_fail(&job.call.output, &err);
		answer(server, request, is_stateless, output_finish(&job.call.output));
	}
}

static void cancel(struct server *server, const json_t *id)
{
	for (struct job *job = server->jobs; job; job = job->next)
		job->call.is_cancelled |= json_equal(job->request.id, id);
}

/* Returns false if it has refused the request. */
static bool check_envelope(struct server *server, struct rpc_request *request, json_t *meta)
{
	json_t *version = json_object_get(meta, META "protocolVersion");

	if (json_is_string(version) && find_version(version) < 0)
		wire_refuse(&server->wire, request, RPC_UNSUPPORTED_VERSION,
			    "this protocol version is not supported",
			    json_pack("{s:o, s:O}", "supported", list_versions(), "requested",
				      version));
	else if (version && (!json_is_string(version) ||
			     !json_is_object(json_object_get(meta, META "clientCapabilities"))))
		wire_refuse(&server->wire, request, RPC_INVALID_PARAMS,
			    "_meta needs a string " META "protocolVersion and an object " META
			    "clientCapabilities",
			    NULL);
	else
		return true;
	return false;
}

static void handle(void *context, struct rpc_request *request, const char *method, json_t *params)
{
	struct server *server = context;
	json_t *meta = json_object_get(params, "_meta");
	bool is_stateless =
		find_version(json_object_get(meta, META "protocolVersion")) == STATELESS_VERSION;
	struct err err;

	if (!request->id) {
		if (!strcmp(method, "notifications/cancelled"))
			cancel(server, json_object_get(params, "requestId"));
		wire_leave_unanswered(&server->wire, request);
	} else if (!strcmp(method, "initialize")) {
		initialize(server, request, params);
	} else if (!check_envelope(server, request, meta)) {
		return;
	} else if (!strcmp(method, "server/discover")) {
		answer(server, request, true,
		       uncached(introduce(
			       server, json_pack("{s:o}", "supportedVersions", list_versions()))));
	} else if (!strcmp(method, "ping")) {
		answer(server, request, is_stateless, json_object());
	} else if (!strcmp(method, "tools/list")) {
		json_t *list = json_pack("{s:o}", "tools", toolbox_list(&server->toolbox));

		answer(server, request, is_stateless, is_stateless ? uncached(list) : list);
	} else if (!strcmp(method, "tools/call")) {
		call_tool(server, request, is_stateless, params);
	} else {
		err_format(&err, 0, "there is no method '%.100s'", method);
		wire_refuse(&server->wire, request, RPC_METHOD_NOT_FOUND, err.text, NULL);
	}
}

static void run_first_job(struct server *server)
{
	struct job *job = server->jobs;
	struct call *call = &job->call;

	if (!call_is_abandoned(call))
		call_run(call, job->tool->run);

	json_t *result = output_finish(&call->output);

	if (call_is_abandoned(call))
		wire_leave_unanswered(&server->wire, &job->request);
	else
		answer(server, &job->request, job->is_stateless, json_incref(result));
	json_decref(result);
	json_decref(call->arguments);
	server->jobs = job->next;
	free(job);
}

int mcp_serve(struct client *client, const struct sandbox_options *options,
	      const struct mcp_limits *limits, struct err *err)
{
	struct server server = {.boxes = {.client = client, .options = options, .limits = limits}};
	int rc = wire_open(&server.wire, handle, &server, err);

	signal(SIGPIPE, SIG_IGN);
	fd_raise_limit(); /* each checkpoint is a connection */
	toolbox_init(&server.toolbox, limits);
	while (!rc && (server.jobs || (server.wire.in >= 0 && server.wire.out >= 0))) {
		/* With a job waiting, only to hear whether it has been cancelled. */
		wire_poll(&server.wire, -1, 0, server.jobs ? monotonic_ns() : 0);
		if (server.jobs)
			run_first_job(&server);
	}
	boxes_drop_all(&server.boxes);
	toolbox_free(&server.toolbox);
	wire_close(&server.wire);
	return rc;
}
