#include "tools/serve/listener.h"

#include <poll.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/queue.h>
#include <sys/socket.h>

#include "tools/serve/events.h"
#include "tools/serve/lifecycle.h"
#include "tools/serve/rpc.h"
#include "tools/serve/thread.h"
#include "vmm/base/fd.h"

/* A feed is not read while a listener has this much waiting. */
#define QUEUE_BYTES (128 * KIB)
#define STALL_NS (5 * NS_PER_S)

struct listener {
	struct feed *feed;
	LIST_ENTRY(listener) links;
	uint64_t deadline, keepalive_ns;
	int wake; /* an eventfd */

	/* Under the feed's lock. */
	struct buf queue;
	uint64_t full_since_ns; /* 0 while it has room */
	bool is_closed;         /* the queue ends with the closing frame */
};

struct feed {
	/* Under the table's lock. */
	LIST_ENTRY(feed) links;
	size_t users;

	const struct hosted *sandbox; /* its listeners' exchanges hold it */
	struct command command;
	_Atomic uint64_t attached_ns; /* 0 until the agent has answered */
	_Atomic bool has_ended;

	pthread_mutex_t lock;
	struct agent_stream stream;
	LIST_HEAD(, listener) listeners;
};

static struct {
	pthread_mutex_t lock;
	LIST_HEAD(, feed) feeds;
} table = {.lock = PTHREAD_MUTEX_INITIALIZER};

static void close_with(struct listener *listener, unsigned status, const char *message)
{
	rpc_put_failure(&listener->queue, status, message);
	listener->is_closed = true;
	listener->full_since_ns = 0;
}

static void wake_others(struct listener *self)
{
	struct listener *other;

	LIST_FOREACH (other, &self->feed->listeners, links)
		if (other != self)
			fd_signal(other->wake);
}

/* Returns 1 for the last frame. */
static int translate(struct feed *feed, const struct frame *frame, struct buf *events,
		     struct err *err)
{
	bool has_terminal = feed->command.has_terminal;
	SCOPED_EXEC_RESULT result = {0};
	int rc;

	switch (frame->type) {
	case AGENT_STARTED:
		feed->attached_ns = monotonic_ns();
		return 0;
	case AGENT_DROPPED:
		return 0;
	case AGENT_STDOUT:
		event_put_data(events, has_terminal ? "pty" : "stdout", frame->payload);
		return 0;
	case AGENT_STDERR:
		event_put_data(events, "stderr", frame->payload);
		return 0;
	case AGENT_EXIT:
		if (!(rc = result_read(frame->payload, &result, err)))
			event_put_end(events, &result, has_terminal);
		return rc ? rc : 1;
	case FRAME_ERROR:
		return frame_error(frame, err);
	default:
		return agent_stream_garbled(err);
	}
}

/* Passes on what has arrived. */
static void pump(struct listener *self, bool is_readable)
{
	struct feed *feed = self->feed;
	struct listener *listener;
	SCOPED_BUF events = {0};
	struct frame frame;
	struct err err;
	int rc = is_readable ? agent_stream_fill(&feed->stream, &err) : 0;

	while (!rc && events.len < QUEUE_BYTES &&
	       (rc = agent_stream_take(&feed->stream, &frame, &err)) > 0)
		rc = translate(feed, &frame, &events, &err);
	if (rc < 0) {
		err_format_prefix(&err, "the connection to sandbox %s ended before the command did",
				  feed->sandbox->id);
		rpc_put_failure(&events, command_failure_status(rc), err.text);
	}
	if (!events.len && !events.failed)
		return;
	feed->has_ended = rc != 0;
	LIST_FOREACH (listener, &feed->listeners, links) {
		if (listener->is_closed)
			continue;
		buf_append(&listener->queue, events.data, events.len);
		listener->queue.failed |= events.failed;
		listener->is_closed = rc != 0;
		if (listener->queue.len >= QUEUE_BYTES)
			listener->full_since_ns = monotonic_ns();
	}
	wake_others(self);
}

/* Cuts off those that have stalled. Returns when the next would be, or 0 if all have room. */
static uint64_t make_room(struct listener *self)
{
	struct listener *other;
	uint64_t due = 0;

	LIST_FOREACH (other, &self->feed->listeners, links) {
		if (!other->full_since_ns)
			continue;
		if (monotonic_ns() < other->full_since_ns + STALL_NS) {
			due = max_u64(due, other->full_since_ns + STALL_NS);
			continue;
		}
		buf_free(&other->queue);
		close_with(other, 429,
			   "this handle stopped reading while another waited for the command's "
			   "output (connect to the command again)");
	}
	return due;
}

/* Moves what there is for this listener to `out`, and says whether that was the last. */
static bool collect(struct listener *self, bool is_readable, struct buf *out, uint64_t *room_due)
{
	SCOPED_LOCK(&self->feed->lock);
	struct buf empty = *out;

	*room_due = 0;
	if (!self->is_closed && self->deadline && monotonic_ns() >= self->deadline)
		close_with(self, 504, "context deadline exceeded");
	if (!self->full_since_ns && !self->is_closed && !(*room_due = make_room(self)))
		pump(self, is_readable);
	if (self->full_since_ns)
		wake_others(self);
	self->full_since_ns = 0;
	*out = self->queue;
	self->queue = empty;
	return self->is_closed;
}

static uint64_t earliest(uint64_t time, uint64_t other_or_never)
{
	return other_or_never ? min_u64(time, other_or_never) : time;
}

static int produce(struct exchange *exchange, struct buf *out)
{
	struct listener *self = exchange->state;
	uint64_t keepalive_due = monotonic_ns() + self->keepalive_ns, room_due;
	bool is_readable = false;

	while (!collect(self, is_readable, out, &room_due)) {
		if (!out->len && monotonic_ns() >= keepalive_due)
			event_put_keepalive(out);
		if (out->len || out->failed)
			return 1;

		struct pollfd watched[3] = {{room_due ? -1 : self->feed->stream.fd, POLLIN, 0},
					    {self->wake, POLLIN, 0}};
		int rc = exchange_poll(exchange, watched, ARRAY_LEN(watched),
				       earliest(earliest(keepalive_due, room_due), self->deadline));

		if (rc && rc != -ETIMEDOUT)
			return rc;
		if (watched[1].revents)
			eventfd_read(self->wake, &(eventfd_t){0});
		is_readable = watched[0].revents;
	}
	return 0;
}

static void drop_feed(struct feed *feed)
{
	pthread_mutex_lock(&table.lock);

	bool is_last = !--feed->users;

	if (is_last)
		LIST_REMOVE(feed, links);
	pthread_mutex_unlock(&table.lock);
	if (is_last) {
		agent_stream_close(&feed->stream);
		free(feed);
	}
}

static void leave(struct exchange *exchange)
{
	struct listener *self = exchange->state;

	if (self->feed) {
		pthread_mutex_lock(&self->feed->lock);
		LIST_REMOVE(self, links);
		wake_others(self);
		pthread_mutex_unlock(&self->feed->lock);
		drop_feed(self->feed);
	}
	fd_close(&self->wake);
	buf_free(&self->queue);
	free(self);
}

/* One that nobody reads cannot know that a rollback has cut it, but the agent's listing does. */
static bool serves(const struct feed *feed, const struct hosted *sandbox,
		   const struct command *command)
{
	uint64_t attached_ns = feed->attached_ns;

	return feed->sandbox == sandbox && feed->command.number == command->number &&
	       !feed->has_ended && !(attached_ns && attached_ns < command->idle_at_ns);
}

static bool join(struct listener *self, struct feed *feed)
{
	SCOPED_LOCK(&feed->lock);

	if (feed->has_ended)
		return false;
	self->feed = feed;
	feed->users++;
	LIST_INSERT_HEAD(&feed->listeners, self, links);
	return true;
}

/* Joins the command's feed, or makes one of `stream`. What that has yet to send, it then sends. */
static int join_or_open(struct listener *self, const struct hosted *sandbox,
			const struct command *command, struct agent_stream *stream)
{
	bool is_attached = !stream->out.len;
	struct feed *feed;
	SCOPED_LOCK(&table.lock);

	/* The newest is first, and has taken the command from any other. */
	for (feed = is_attached ? NULL : LIST_FIRST(&table.feeds); feed;
	     feed = LIST_NEXT(feed, links))
		if (serves(feed, sandbox, command) && join(self, feed))
			return 0;
	if (!(feed = malloc(sizeof(*feed))))
		return -ENOMEM;
	*feed = (struct feed){.sandbox = sandbox,
			      .command = *command,
			      .attached_ns = is_attached ? monotonic_ns() : 0,
			      .lock = PTHREAD_MUTEX_INITIALIZER,
			      .stream = *stream};
	*stream = (struct agent_stream){.fd = -1};
	/* It fits in a new socket. If the keeper has hung up, reading will say why. */
	if (!is_attached)
		send(feed->stream.fd, feed->stream.out.data, feed->stream.out.len,
		     MSG_DONTWAIT | MSG_NOSIGNAL);
	LIST_INSERT_HEAD(&table.feeds, feed, links);
	join(self, feed);
	return 0;
}

int listener_reply(struct exchange *exchange, const struct command *command,
		   struct agent_stream *started, uint64_t deadline)
{
	struct dialer dialer = hosted_dialer(exchange->sandbox);
	struct listener *self = calloc(1, sizeof(*self));
	SCOPED_STREAM attaching = {.fd = -1};
	SCOPED_BUF fields = {0};
	struct err err;
	int rc = 0;

	if (!self)
		return -ENOMEM;
	exchange->state = self;
	exchange->release = leave;
	self->deadline = deadline;
	self->keepalive_ns = rpc_keepalive_ms(exchange) * NS_PER_MS;
	if ((self->wake = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0)
		return -errno;
	event_put_start(&self->queue, command->pid);
	put_u64(&fields, TAG_COMMAND, command->number);
	if (!started && (rc = agent_call(&dialer, AGENT_ATTACH, &fields, &attaching, &err)))
		return command_refuse(exchange, rc, &err);
	rc = join_or_open(self, exchange->sandbox, command, started ? started : &attaching);
	return rc ? rc : reply_stream(exchange, 200, RPC_STREAM_TYPE, LENGTH_UNKNOWN, produce);
}
