#include "vmm/client/sandbox.h"

#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/pidfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "snapshot/collect.h"
#include "vmm/base/deadline.h"
#include "vmm/base/fd.h"
#include "vmm/base/text.h"
#include "vmm/client/gateway.h"
#include "vmm/client/start.h"

/* How long a keeper may hold its folder without listening: it may be writing a pause. */
#define BUSY_KEEPER_MS 600000
#define RETRY_US 2000
#define STATUS_MS 60000
#define REMOVAL_MS 10000

int sandbox_find(struct client *client, const char *text, struct sandbox *sandbox, struct err *err)
{
	*sandbox = (struct sandbox){.client = client, .connection = -1};
	return sandbox_resolve(&client->store, text, sandbox->id, err);
}

void sandbox_close(struct sandbox *sandbox)
{
	fd_close(&sandbox->connection);
}

static int no_such_sandbox(const struct sandbox *sandbox, int code, struct err *err)
{
	return err_set(err, code, "there is no sandbox %s any more (vmm ls lists them)",
		       sandbox->id);
}

int sandbox_connect(struct sandbox *sandbox, enum sandbox_state *state, int *lock, struct err *err)
{
	*state = SANDBOX_IS_RUNNING;
	*lock = -1;
	if (sandbox->connection >= 0)
		return fd_take(&sandbox->connection);
	for (uint64_t deadline = deadline_after_ms(BUSY_KEEPER_MS); monotonic_ns() < deadline;) {
		int fd = store_connect(&sandbox->client->store, sandbox_folder(sandbox->id).text,
				       SANDBOX_SOCKET, 0);

		if (fd >= 0)
			return fd;
		if (fd != -ENOENT && fd != -ECONNREFUSED && fd != -EINTR)
			return err_sys(err, fd, "cannot connect to sandbox %s", sandbox->id);
		*state = sandbox_dir_probe(&sandbox->client->store, sandbox->id, lock);
		if (*state != SANDBOX_IS_RUNNING)
			return no_such_sandbox(sandbox, ESRCH, err);
		usleep(RETRY_US); /* its keeper is starting or ending */
	}
	return err_set(err, ETIMEDOUT, "the keeper of sandbox %s does not listen", sandbox->id);
}

static void read_stop_reason(const struct sandbox *sandbox, char *reason, size_t capacity)
{
	SCOPED_BUF text = {0};
	int rc = file_read(sandbox->client->store.dir,
			   sandbox_file(sandbox->id, SANDBOX_STOPPED).text, &text, capacity);

	if (rc || !text.len)
		text_copy(reason, capacity, "the reason could not be recorded");
	else
		snprintf(reason, capacity, "%.*s", (int)text.len, (const char *)text.data);
}

static int has_stopped(const struct sandbox *sandbox, struct err *err)
{
	struct err reason;

	read_stop_reason(sandbox, reason.text, sizeof(reason.text));
	return err_set(err, ESHUTDOWN, "sandbox %s has stopped: %s (see: vmm logs %s)", sandbox->id,
		       reason.text, sandbox->id);
}

int sandbox_dial(struct sandbox *sandbox, struct err *err)
{
	enum sandbox_state state;
	SCOPED_FD lock = -1;
	int fd = sandbox_connect(sandbox, &state, &lock, err);

	if (state == SANDBOX_IS_STOPPED)
		return has_stopped(sandbox, err);
	if (state != SANDBOX_IS_PAUSED)
		return fd;
	if (!sandbox->client->keeper_main)
		return err_set(err, EHOSTDOWN, "sandbox %s is paused", sandbox->id);

	int rc = sandbox_resume(sandbox, fd_take(&lock), err);

	return rc ? rc : fd_take(&sandbox->connection);
}

static int dial(void *sandbox, struct err *err)
{
	return sandbox_dial(sandbox, err);
}

struct dialer sandbox_dialer(struct sandbox *sandbox)
{
	return (struct dialer){dial, sandbox};
}

/* `rc` is how the sending went. */
static int await_reply(int connection, int rc, uint64_t deadline, struct buf *storage,
		       struct fields *reply, struct err *err)
{
	struct frame frame;

	/* A keeper that has hung up may have said why first. */
	if (!rc || rc == -EPIPE)
		rc = frame_receive(connection, storage, CONTROL_MAX_PAYLOAD, &frame, deadline);
	if (rc == -EPIPE)
		return err_set(err, rc, "the sandbox's keeper ended without an answer");
	if (rc)
		return err_sys(err, rc, "cannot hear from the sandbox's keeper");
	if (frame.type != FRAME_OK)
		return frame_error(&frame, err);
	*reply = fields_of(frame.payload);
	return 0;
}

static int call_until(int connection, uint16_t type, const struct buf *fields, uint64_t deadline,
		      struct buf *storage, struct fields *reply, struct err *err)
{
	int rc = fields->failed ? -ENOMEM
				: frame_send(connection, type, buf_slice(fields), deadline);

	return await_reply(connection, rc, deadline, storage, reply, err);
}

int control_call_passing(int connection, uint16_t type, const struct buf *fields, int passed,
			 struct err *err)
{
	const struct frame_fds fds = {passed >= 0, {passed}};
	SCOPED_BUF storage = {0};
	struct fields reply;
	int rc = fields->failed ? -ENOMEM
				: frame_send_fds(connection, type, buf_slice(fields), &fds, 0);

	return await_reply(connection, rc, 0, &storage, &reply, err);
}

int control_call(int connection, uint16_t type, const struct buf *fields, struct buf *storage,
		 struct fields *reply, struct err *err)
{
	/* No deadline: the keeper is trusted, and has its own for everything that is not. */
	return call_until(connection, type, fields, 0, storage, reply, err);
}

/* A handle on the process at the other end that can never mean a later holder of its id. */
static int open_keeper(const struct sandbox *sandbox, int connection)
{
	struct ucred peer = {.pid = sandbox->keeper};
	socklen_t len = sizeof(peer);

	if (!peer.pid && getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &len))
		return -1;

	SCOPED_FD keeper = pidfd_open(peer.pid, 0);

	/* Had it exited before that call, the connection would have hung up. */
	return fd_wait(connection, 0, 1) == -ETIMEDOUT ? fd_take(&keeper) : -1;
}

static void await_exit(struct sandbox *sandbox, int keeper)
{
	if (keeper >= 0)
		ignore_failure(fd_wait(keeper, POLLIN, 0));
	if (sandbox->keeper)
		waitpid(sandbox->keeper, NULL, 0);
	sandbox->keeper = 0;
	gateway_reap(&sandbox->gateway);
}

static bool folder_exists(const struct sandbox *sandbox)
{
	return !faccessat(sandbox->client->store.dir, sandbox_folder(sandbox->id).text, F_OK, 0);
}

/* Whatever the answer, the keeper is gone afterwards. */
static int end_keeper(struct sandbox *sandbox, int connection, struct err *err)
{
	SCOPED_FD keeper = open_keeper(sandbox, connection);
	SCOPED_BUF storage = {0};
	struct fields reply;
	int rc = call_until(connection, CONTROL_REMOVE, &(struct buf){0},
			    deadline_after_ms(REMOVAL_MS), &storage, &reply, err);

	/* With its folder gone, it is merely flushing snapshots. Otherwise it is stuck. */
	if (rc == -ETIMEDOUT && folder_exists(sandbox) &&
	    (keeper < 0 || pidfd_send_signal(keeper, SIGKILL, NULL, 0)))
		return rc;
	await_exit(sandbox, keeper);
	return 0;
}

int sandbox_remove(struct sandbox *sandbox, struct err *err)
{
	struct store *store = &sandbox->client->store;

	/* A keeper that was pausing or stopping just then leaves its folder for the next round. */
	for (bool first = true;; first = false) {
		enum sandbox_state state;
		SCOPED_FD lock = -1;
		SCOPED_FD connection = sandbox_connect(sandbox, &state, &lock, err);

		if (lock >= 0) {
			sandbox_dir_remove(store, sandbox->id);
			if (folder_exists(sandbox))
				return err_set(err, ENOTEMPTY,
					       "cannot remove %s/%s (remove it by hand)",
					       store->path, sandbox_folder(sandbox->id).text);
			store_collect_if_free(store);
		}
		if (state != SANDBOX_IS_RUNNING || (connection < 0 && !first))
			return 0;

		int rc = connection < 0 ? connection : end_keeper(sandbox, connection, err);

		if (rc)
			return rc;
	}
}

int sandbox_pause(struct sandbox *sandbox, struct err *err)
{
	enum sandbox_state state;
	SCOPED_FD lock = -1;
	SCOPED_FD connection = sandbox_connect(sandbox, &state, &lock, err);
	SCOPED_BUF storage = {0};
	struct fields reply;

	if (state == SANDBOX_IS_STOPPED)
		return has_stopped(sandbox, err);
	if (connection < 0)
		return state == SANDBOX_IS_PAUSED ? 0 : connection;

	SCOPED_FD keeper = open_keeper(sandbox, connection);
	int rc = control_call(connection, CONTROL_PAUSE, &(struct buf){0}, &storage, &reply, err);

	/* Someone else's pause may have come first. */
	if (rc && store_reference_id(&sandbox->client->store,
				     sandbox_file(sandbox->id, SANDBOX_PAUSED).text))
		rc = 0;
	if (!rc)
		await_exit(sandbox, keeper);
	return rc;
}

int sandbox_describe(struct sandbox *sandbox, struct sandbox_info *info, struct err *err)
{
	const struct store *store = &sandbox->client->store;

	*info = (struct sandbox_info){.state = sandbox_dir_probe(store, sandbox->id, NULL)};
	if (info->state == SANDBOX_IS_GONE)
		return no_such_sandbox(sandbox, ENOENT, err);
	/* The lock may be only another command's, looking at the same sandbox. */
	if (store_reference_id(store, sandbox_file(sandbox->id, SANDBOX_PAUSED).text))
		info->state = SANDBOX_IS_PAUSED;
	else if (!faccessat(store->dir, sandbox_file(sandbox->id, SANDBOX_STOPPED).text, F_OK, 0))
		info->state = SANDBOX_IS_STOPPED;
	if (info->state == SANDBOX_IS_STOPPED)
		read_stop_reason(sandbox, info->stop_reason, sizeof(info->stop_reason));

	int rc = sandbox_record_read(store, sandbox->id, &info->record, err);

	return !rc && info->record.listing != SANDBOX_LISTED ? no_such_sandbox(sandbox, ENOENT, err)
							     : rc;
}

int sandbox_ask_keeper(struct sandbox *sandbox, struct sandbox_info *info, struct err *err)
{
	SCOPED_FD lock = -1;
	SCOPED_FD connection = sandbox_connect(sandbox, &info->state, &lock, err);
	SCOPED_BUF storage = {0};
	struct fields reply;

	if (connection < 0)
		return lock < 0 ? connection : 0;

	int rc = call_until(connection, CONTROL_STATUS, &(struct buf){0},
			    deadline_after_ms(STATUS_MS), &storage, &reply, err);

	if (rc)
		return rc;
	info->keeper_pid = get_u64(&reply, CONTROL_KEEPER_PID);
	info->monitor_pid = get_u64(&reply, CONTROL_MONITOR_PID);
	info->generation = get_u64(&reply, CONTROL_GENERATION);
	get_str_into(&reply, CONTROL_IO_BACKEND, info->io_backend, sizeof(info->io_backend));
	return 0;
}

const char *sandbox_state_name(enum sandbox_state state)
{
	static const char *const names[] = {
		[SANDBOX_IS_RUNNING] = "running",
		[SANDBOX_IS_PAUSED] = "paused",
		[SANDBOX_IS_STOPPED] = "stopped",
		[SANDBOX_IS_GONE] = "gone",
	};

	return names[state];
}
