/*
 * A polled watcher is only an open connection to the agent. Its backlog waits in the sockets and
 * in the guest's kernel, and so takes none of our memory.
 */
#include "tools/serve/watches.h"

#include <poll.h>
#include <stdlib.h>
#include <sys/queue.h>
#include <unistd.h>

#include "tools/serve/file_call.h"
#include "tools/serve/file_entry.h"
#include "tools/serve/hosted.h"
#include "tools/serve/records.h"
#include "tools/serve/reply.h"
#include "tools/serve/thread.h"

#define MAX_WATCHERS_A_SANDBOX 32
#define MAX_WATCHERS_A_TENANT 1024
#define MAX_UNPOLLED_NS (1800 * NS_PER_S)
#define SWEEP_EVERY_S 2
/* What is past this waits for the next poll. */
#define MAX_POLL_BYTES MIB
#define ID_DIGITS 16

static int parse_watch(struct exchange *exchange, struct file_call *call)
{
	/* The last changes nothing: any mount may be watched. */
	static const struct member shape[] = {{"path", MEMBER_TEXT, false},
					      {"recursive", MEMBER_FLAG, false},
					      {"includeEntry", MEMBER_FLAG, false},
					      {"allowNetworkMounts", MEMBER_FLAG, false},
					      {0}};
	json_t *request = file_call_parse(exchange, shape, call);

	call->type = AGENT_WATCH;
	call->flag = flag_member(request, "recursive") ? TAG_RECURSIVE : 0;
	call->is_plain = !flag_member(request, "includeEntry");
	return request ? 0 : -ECANCELED;
}

static int take_change(const struct frame *frame, json_t **change, struct err *err)
{
	if (frame->type == FRAME_ERROR)
		return frame_error(frame, err);
	*change = frame->type == AGENT_CHANGE ? file_change_json(frame->payload) : NULL;
	return *change ? 0 : agent_stream_garbled(err);
}

static int put_changes(struct agent_stream *stream, struct buf *out, struct err *err)
{
	struct frame frame;
	json_t *change = NULL;
	int rc = 0;

	while (out->len < AGENT_CHUNK_BYTES && (rc = agent_stream_take(stream, &frame, err)) > 0 &&
	       !(rc = take_change(&frame, &change, err)))
		rpc_put_message(out, json_pack("{s:o}", "filesystem", change));
	return rc;
}

static int produce_changes(struct exchange *exchange, struct buf *out)
{
	struct file_relay *relay = exchange->state;
	uint64_t keepalive = monotonic_ns() + rpc_keepalive_ms(exchange) * NS_PER_MS;
	uint64_t timeout = relay->deadline ?: UINT64_MAX;
	struct err err;
	int rc = 0;

	if (!relay->count++)
		rpc_put_message(out, json_pack("{s:{}}", "start"));
	while (!rc && !(rc = put_changes(&relay->stream, out, &err)) && !out->len) {
		rc = exchange_wait(exchange, relay->stream.fd, POLLIN, min_u64(keepalive, timeout));
		if (rc < 0 && rc != -ETIMEDOUT)
			return rc;
		if (monotonic_ns() >= timeout) {
			rc = err_set(&err, ETIMEDOUT, "the watch has reached its timeout");
		} else if (rc > 0) {
			rc = agent_stream_fill(&relay->stream, &err);
		} else {
			rpc_put_message(out, json_pack("{s:{}}", "keepalive"));
			return 1;
		}
	}
	if (rc)
		rpc_put_failure(out, file_call_status(rc, &err), err.text);
	return !rc;
}

int watch_stream(struct exchange *exchange)
{
	struct file_call call = {0};
	struct file_relay *relay;
	struct frame frame;
	struct err err;
	uint64_t timeout_ms;

	if (rpc_timeout_ms(exchange, &timeout_ms) || parse_watch(exchange, &call) ||
	    !(relay = file_relay_start(exchange, &call)))
		return -ECANCELED;
	relay->deadline = timeout_ms ? monotonic_ns() + timeout_ms * NS_PER_MS : 0;

	int rc = file_call_expect(exchange, &relay->stream, AGENT_STARTED, &frame, &err);

	return rc ? refuse_file_call(exchange, rc, &err)
		  : reply_stream(exchange, 200, RPC_STREAM_TYPE, LENGTH_UNKNOWN, produce_changes);
}

struct watcher {
	char id[ID_DIGITS + 1];
	struct hosted *sandbox;
	/* These belong to the request that has made it busy. */
	struct agent_stream stream;
	uint64_t ends_owed; /* by the agent, one for each poll */
	/* These are under the table's lock. */
	bool is_busy, is_removed;
	uint64_t polled_ns;
	LIST_ENTRY(watcher) links;
};

static struct {
	pthread_mutex_t lock;
	LIST_HEAD(, watcher) all;
	bool is_swept;
} watchers = {.lock = PTHREAD_MUTEX_INITIALIZER};

/* Hold the lock. One that is busy goes when it is put down. */
static void drop(struct watcher *watcher)
{
	watcher->is_removed = true;
	if (watcher->is_busy)
		return;
	LIST_REMOVE(watcher, links);
	agent_stream_close(&watcher->stream);
	hosted_release(watcher->sandbox);
	free(watcher);
}

static void *sweep(void *unused)
{
	for (;;) {
		sleep(SWEEP_EVERY_S);

		SCOPED_LOCK(&watchers.lock);

		for (struct watcher *watcher = LIST_FIRST(&watchers.all), *next; watcher;
		     watcher = next) {
			next = LIST_NEXT(watcher, links);
			if (watcher->sandbox->is_gone ||
			    monotonic_ns() - watcher->polled_ns > MAX_UNPOLLED_NS)
				drop(watcher);
		}
	}
	return unused;
}

static void put_down(struct watcher *watcher, bool has_failed)
{
	SCOPED_LOCK(&watchers.lock);

	watcher->is_busy = false;
	watcher->polled_ns = monotonic_ns();
	if (has_failed || watcher->is_removed)
		drop(watcher);
}

/* It starts busy. */
static int add_watcher(struct hosted *sandbox, struct watcher **added, struct err *err)
{
	SCOPED_LOCK(&watchers.lock);
	size_t of_sandbox = 0, of_tenant = 0;
	struct watcher *watcher;

	LIST_FOREACH (watcher, &watchers.all, links) {
		of_sandbox += watcher->sandbox == sandbox;
		of_tenant += watcher->sandbox->tenant == sandbox->tenant;
	}
	if (of_sandbox >= MAX_WATCHERS_A_SANDBOX || of_tenant >= MAX_WATCHERS_A_TENANT)
		return err_set(err, EAGAIN,
			       "a sandbox may have %d watchers, and a key %d (stop one first)",
			       MAX_WATCHERS_A_SANDBOX, MAX_WATCHERS_A_TENANT);
	watchers.is_swept = watchers.is_swept || !thread_start(sweep, NULL);
	if (!watchers.is_swept || !(watcher = malloc(sizeof(*watcher))))
		return err_sys(err, ENOMEM, "cannot add a watcher");
	*watcher = (struct watcher){.sandbox = hosted_hold(sandbox),
				    .stream.fd = -1,
				    .is_busy = true,
				    .polled_ns = monotonic_ns()};
	random_hex(watcher->id, ID_DIGITS);
	LIST_INSERT_HEAD(&watchers.all, watcher, links);
	*added = watcher;
	return 0;
}

int watcher_create(struct exchange *exchange)
{
	struct file_call call = {0};
	struct watcher *watcher = NULL;
	struct frame frame;
	struct err err;

	if (parse_watch(exchange, &call))
		return -ECANCELED;

	int rc = add_watcher(exchange->sandbox, &watcher, &err);

	if (rc)
		return refuse_err(exchange, rc, &err);
	rc = file_call_start(exchange, &call, &watcher->stream, &err)
		     ?: file_call_expect(exchange, &watcher->stream, AGENT_STARTED, &frame, &err);
	rc = rc ? refuse_file_call(exchange, rc, &err)
		: reply_json(exchange, 200, json_pack("{s:s}", "watcherId", watcher->id));
	put_down(watcher, rc);
	return rc;
}

/* Removes the watcher that the request names, or with `busy` makes it busy and gives it there. */
static int pick_up(struct exchange *exchange, struct watcher **busy)
{
	static const struct member shape[] = {{"watcherId", MEMBER_TEXT, true}, {0}};
	json_t *request = rpc_request(exchange);

	if (!request || shape_check(exchange, request, shape))
		return -ECANCELED;

	const char *id = text_member(request, "watcherId");
	SCOPED_LOCK(&watchers.lock);
	struct watcher *watcher;

	LIST_FOREACH (watcher, &watchers.all, links)
		if (watcher->sandbox == exchange->sandbox && !watcher->is_removed &&
		    !strcmp(watcher->id, id))
			break;
	if (!watcher)
		return refuse(exchange, 404, "there is no watcher %.64s (start another)", id);
	if (!busy) {
		drop(watcher);
		return 0;
	}
	if (watcher->is_busy)
		return refuse(exchange, 429, "the watcher is being polled already");
	watcher->is_busy = true;
	*busy = watcher;
	return 0;
}

/* The agent answers an AGENT_END once it has sent all that happened before. */
static int gather(struct exchange *exchange, struct watcher *watcher, struct buf *out,
		  struct err *err)
{
	struct agent_stream *stream = &watcher->stream;
	const char *separator = "";
	int rc = 0;

	frame_put(&stream->out, AGENT_END, (struct slice){0});
	watcher->ends_owed++;
	while (!rc && watcher->ends_owed && out->len < MAX_POLL_BYTES && !out->failed) {
		struct frame frame;
		json_t *change = NULL;

		if ((rc = file_call_next(exchange, stream, &frame, err)))
			break;
		if (frame.type == AGENT_END) {
			watcher->ends_owed--;
		} else if (!(rc = take_change(&frame, &change, err))) {
			buf_printf(out, "%s", separator);
			append_json(out, change);
			separator = ",";
		}
	}
	if (stream->taken == stream->in.len) {
		buf_free(&stream->in);
		stream->taken = 0;
	}
	return rc;
}

int watcher_poll(struct exchange *exchange)
{
	struct watcher *watcher = NULL;
	SCOPED_BUF reply = {0};
	struct err err;

	if (pick_up(exchange, &watcher))
		return -ECANCELED;
	buf_printf(&reply, "{\"events\":[");

	int rc = gather(exchange, watcher, &reply, &err);

	buf_printf(&reply, "]}");
	if (!rc && reply.failed)
		rc = err_sys(&err, ENOMEM, "cannot build the reply");
	put_down(watcher, rc);
	return rc ? refuse(exchange, file_call_status(rc, &err), "the watcher has ended: %s",
			   err.text)
		  : reply_bytes(exchange, 200, "application/json", buf_slice(&reply));
}

int watcher_remove(struct exchange *exchange)
{
	return pick_up(exchange, NULL) ?: reply_json(exchange, 200, json_object());
}
