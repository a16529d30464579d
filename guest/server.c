#include "guest/server.h"

#include <sys/socket.h>
#include <unistd.h>

#include <linux/vm_sockets.h>

#include "guest/command.h"
#include "guest/dial.h"
#include "guest/files.h"
#include "guest/hooks.h"
#include "guest/request.h"
#include "guest/usage.h"
#include "vmm/base/fd.h"

#define ACCEPT_RETRY_MS 100
#define SETTLE_NS (25 * NS_PER_MS)

struct server {
	const struct agent_config *config;
	struct agent_events events;
	struct agent_watch listener;
	struct agent_timer accept_retry;
	struct agent_cgroups cgroups;
	struct agent_commands commands;
	struct agent_hooks hooks;
	struct agent_defaults defaults;
	struct agent_conn *waking; /* owed a reply when the hooks are done */
};

static void hooks_done(struct agent_hooks *hooks)
{
	struct server *server = CONTAINER_OF(hooks, struct server, hooks);

	if (server->waking) {
		frame_put(&server->waking->out, FRAME_OK, (struct slice){0});
		agent_conn_serve_soon(server->waking);
	}
	server->waking = NULL;
}

static int share_environment(struct server *server, struct slice request, struct err *err)
{
	const struct buf *own = server->config->environment;
	struct buf *shared = &server->commands.launcher.environment;
	struct slice assignment;

	buf_free(shared);
	if (own && own->len)
		buf_append(shared, own->data, own->len);
	while (field_next_tagged(&request, TAG_SHARED_ENV, &assignment))
		put_bytes(shared, TAG_ENV, assignment.data, assignment.len);
	if (!shared->failed)
		return 0;
	buf_free(shared);
	return err_sys(err, ENOMEM, "cannot keep the sandbox's environment");
}

static int set_defaults(struct server *server, struct fields *request, struct err *err)
{
	agent_launcher_drop_spare(&server->commands.launcher); /* it has the old ones */
	return agent_defaults_set(&server->defaults, server->config->etc,
				  get_bytes(request, TAG_DEFAULTS), err);
}

static int wake(struct server *server, struct agent_conn *conn, struct slice payload,
		struct err *err)
{
	struct fields request = fields_of(payload);

	/* A snapshot may have caught an earlier wake-up half done. */
	agent_hooks_abort(&server->hooks);

	int rc = has_field(&request, TAG_DEFAULTS) ? set_defaults(server, &request, err) : 0;

	if (!rc)
		rc = server->config->wake(server->config->context, &request, &server->defaults,
					  err);
	if (!rc && agent_wake_sets_network(&request))
		rc = share_environment(server, payload, err);
	if (!rc && has_field(&request, TAG_PIDS_MAX))
		rc = agent_launcher_limit(&server->commands.launcher,
					  get_u64(&request, TAG_PIDS_MAX), err);
	if (rc)
		return rc;
	server->waking = conn;
	if (agent_flag(&request, TAG_NO_HOOKS) || !agent_hooks_start(&server->hooks))
		hooks_done(&server->hooks);
	return 0;
}

/*
 * Lets the kernel finish deferred work once, and not again in every clone. It returns just after a
 * tick of the kernel's clock, so that a clone has its first result before the next.
 */
static void settle(const struct server *server)
{
	struct timespec tick;

	/* The kernel then remembers a missing folder, and a wake-up need not search for it. */
	ignore_failure(access(server->config->hooks, F_OK));
	clock_getres(CLOCK_MONOTONIC_COARSE, &tick);

	uint64_t end = round_up(monotonic_ns() + SETTLE_NS, (uint64_t)tick.tv_nsec);

	clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME,
			&(struct timespec){(time_t)(end / NS_PER_S), (long)(end % NS_PER_S)}, NULL);
}

static int hello(struct server *server, struct agent_conn *conn, struct slice payload)
{
	struct fields request = fields_of(payload);
	size_t begun = frame_begin(&conn->out, FRAME_OK);

	put_str(&conn->out, TAG_VERSION, VMM_VERSION);
	put_u64(&conn->out, TAG_REVISION, AGENT_REVISION);
	frame_end(&conn->out, begun);
	agent_conn_finish(conn);
	agent_commands_tidy(&server->commands);
	if (agent_flag(&request, TAG_SETTLE))
		settle(server);
	return 0;
}

static int quiesce(struct server *server, struct agent_conn *conn, struct slice payload,
		   struct err *err)
{
	struct fields request = fields_of(payload);

	if (!server->config->quiesce)
		return err_set(err, ENOTSUP, "this agent has no machine of its own");
	agent_launcher_drop_spare(&server->commands.launcher);

	int rc = server->config->quiesce(&request, err);

	if (rc)
		return rc;
	frame_put(&conn->out, FRAME_OK, (struct slice){0});
	agent_conn_finish(conn);
	return 0;
}

static int report_usage(struct agent_conn *conn, struct err *err)
{
	int rc = agent_usage_put(&conn->out, err);

	if (!rc)
		agent_conn_finish(conn);
	return rc;
}

/* A worker takes over the connection, with whatever is buffered in each direction. */
static int start_worker(struct server *server, struct agent_conn *conn, const struct frame *request,
			struct err *err)
{
	pid_t pid = fork();

	if (pid < 0)
		return err_sys(err, errno, "cannot start a process in the sandbox");
	if (pid) {
		agent_conn_drop(conn);
		return 0;
	}

	struct agent_stream stream = {.fd = conn->watch.fd, .out = conn->out, .serves_peer = true};

	fd_close_others(&stream.fd, 1);
	buf_consume(&stream.out, conn->sent);
	buf_append(&stream.in, conn->in.data + conn->taken, conn->in.len - conn->taken);
	if (request->type == AGENT_DIAL)
		agent_dial_serve(&stream, request);
	else
		agent_files_serve(server->config, &server->defaults, &stream, request);
	_exit(0);
}

static int dispatch(struct server *server, struct agent_conn *conn, const struct frame *request,
		    struct err *err)
{
	switch (request->type) {
	case AGENT_HELLO:
		return hello(server, conn, request->payload);
	case AGENT_WAKE:
		return wake(server, conn, request->payload, err);
	case AGENT_USAGE:
		return report_usage(conn, err);
	case AGENT_QUIESCE:
		return quiesce(server, conn, request->payload, err);
	case AGENT_EXEC:
	case AGENT_ATTACH:
	case AGENT_INPUT:
	case AGENT_SIGNAL:
	case AGENT_RESIZE:
	case AGENT_COMMANDS:
		return agent_commands_serve(&server->commands, conn, request, err);
	default:
		return start_worker(server, conn, request, err);
	}
}

static bool take_request(struct agent_conn *conn, const struct frame *request)
{
	struct server *server = conn->owner;
	struct err err;

	if (conn == server->waking)
		return false;

	int rc = agent_request_check(request, &err);

	if (!rc)
		rc = dispatch(server, conn, request, &err);
	if (rc) {
		conn->expects_input = request->type == AGENT_EXEC || request->type == AGENT_WRITE ||
				      request->type == AGENT_PUT_TREE ||
				      request->type == AGENT_INPUT;
		agent_conn_fail(conn, rc, err.text);
	}
	return true;
}

static void no_request_came(struct agent_conn *conn)
{
	struct server *server = conn->owner;

	if (conn != server->waking)
		agent_conn_finish(conn);
}

static void client_lost(struct agent_conn *conn)
{
	struct server *server = conn->owner;

	if (conn == server->waking)
		server->waking = NULL;
}

static void resume_accepting(struct agent_timer *timer)
{
	struct server *server = CONTAINER_OF(timer, struct server, accept_retry);

	if (agent_watch_set(&server->events, &server->listener, EPOLLIN))
		agent_timer_after(&server->events, timer, ACCEPT_RETRY_MS);
}

static void accept_client(struct agent_watch *watch, uint32_t events)
{
	static const struct agent_conn_ops ops = {
		.frame = take_request,
		.input_ended = no_request_came,
		.lost = client_lost,
	};
	struct server *server = CONTAINER_OF(watch, struct server, listener);
	struct sockaddr_vm peer = {0};
	socklen_t size = sizeof(peer);
	int fd = accept4(watch->fd, (struct sockaddr *)&peer, &size, SOCK_NONBLOCK | SOCK_CLOEXEC);

	(void)events;
	if (fd >= 0 && peer.svm_family == AF_VSOCK && peer.svm_cid != VMADDR_CID_HOST) {
		close(fd); /* through vsock's loopback, any guest user could become root */
	} else if (fd >= 0) {
		agent_conn_open(&server->events, fd, &ops, server);
	} else if (errno != EAGAIN && errno != ECONNABORTED) {
		/* Out of descriptors or memory: the listener stays ready, and we must not spin. */
		agent_watch_set(&server->events, watch, 0);
		agent_timer_after(&server->events, &server->accept_retry, ACCEPT_RETRY_MS);
	}
}

static void children_reaped(struct agent_events *events)
{
	agent_commands_reaped(&CONTAINER_OF(events, struct server, events)->commands);
}

int agent_serve(const struct agent_config *config, struct err *err)
{
	struct server server = {
		.config = config,
		.events = {.reaped = children_reaped},
		.listener = {.fd = config->listener, .ready = accept_client},
		.accept_retry = {.fire = resume_accepting},
		.hooks = {.events = &server.events,
			  .cgroups = &server.cgroups,
			  .folder = config->hooks,
			  .deadline_ms = config->hooks_deadline_ms,
			  .done = hooks_done},
	};
	int rc = agent_events_init(&server.events, err);

	if (!rc)
		rc = agent_cgroups_init(&server.cgroups, &server.events, config->cgroup_root,
					config->memory_ceiling, err);
	if (rc)
		return rc;
	agent_commands_init(
		&server.commands, &server.events, &server.cgroups,
		(struct agent_program_setup){config->etc, config->confine, &server.defaults});
	resume_accepting(&server.accept_retry);
	if (config->ready)
		config->ready();
	agent_events_run(&server.events);
}
