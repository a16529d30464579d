/* The agent's framing and its check of requests. No request is carried out. */
#include <sys/socket.h>

#include "guest/conn.h"
#include "guest/request.h"
#include "tests/fuzz/fuzz.h"

static bool refuse_once;

/* The agent reads a checked request with no further test, so these reads must all succeed. */
static void read_request(const struct frame *request)
{
	static const uint16_t strings[] = {TAG_HOSTNAME, TAG_ARG,     TAG_ENV,      TAG_CWD,
					   TAG_USER,     TAG_PATH,    TAG_NEW_PATH, TAG_NAME,
					   TAG_PROTECT,  TAG_WRITABLE};
	struct fields in = fields_of(request->payload);

	for (size_t i = 0; i < ARRAY_LEN(strings); i++) {
		struct slice rest = in.all, value;

		while (field_next_tagged(&rest, strings[i], &value))
			check(value_str(value) &&
			      (strings[i] != TAG_ENV || strchr(value_str(value), '=')));
	}
	check(get_u64_or(&in, TAG_MODE, 0) <= 07777 && get_u64_or(&in, TAG_ROWS, 0) <= UINT16_MAX);
	check(request->type != AGENT_EXEC || has_field(&in, TAG_ARG));
	check(!in.bad);
}

static bool take_frame(struct agent_conn *conn, const struct frame *frame)
{
	struct err err;
	int rc = agent_request_check(frame, &err);

	refuse_once = !refuse_once;
	if (refuse_once) {
		agent_conn_serve_soon(conn);
		return false;
	}
	if (rc) {
		conn->expects_input = frame->type & 1;
		agent_conn_fail(conn, rc, err.text);
	} else {
		read_request(frame);
		frame_put(&conn->out, FRAME_OK, (struct slice){0});
	}
	return true;
}

/* agent_events_run never returns, and would take over this process's signals. */
static void run_until_idle(struct agent_events *events)
{
	for (struct epoll_event event;;) {
		struct agent_timer *timer = events->timers;

		if (timer) {
			agent_timer_set(events, timer, 0);
			timer->fire(timer);
		} else if (epoll_wait(events->epoll_fd, &event, 1, 0) > 0) {
			struct agent_watch *watch = event.data.ptr;

			watch->ready(watch, event.events);
		} else {
			return;
		}
	}
}

void fuzz_one(struct slice input)
{
	static const struct agent_conn_ops ops = {.frame = take_frame,
						  .input_ended = agent_conn_finish};
	struct agent_events events = {.epoll_fd = epoll_create1(EPOLL_CLOEXEC)};
	SCOPED_BUF bytes = {0};
	int pair[2];

	refuse_once = false;
	socket_pair(pair);
	agent_conn_open(&events, pair[1], &ops, NULL);
	frames_of(input, &bytes);
	for (size_t sent = 0, len; sent < bytes.len; sent += len) {
		len = min_u64(bytes.len - sent, bytes.len / 3 + 1);
		send_some(pair[0], (struct slice){bytes.data + sent, len});
		run_until_idle(&events);
		receive_all(pair[0], NULL);
	}
	/* Either way, LeakSanitizer shows a connection that then fails to free itself. */
	if (input.len % 2) {
		shutdown(pair[0], SHUT_WR);
		run_until_idle(&events);
	}
	fd_close(&pair[0]);
	run_until_idle(&events);
	fd_close(&events.epoll_fd);
}

void fuzz_seeds(void)
{
	struct buf seed = {0};

	IN_FIELD (&seed, AGENT_WAKE) {
		put_str(&seed, TAG_ENTROPY, "random");
		put_u64(&seed, TAG_TIME_NS, 1);
		put_str(&seed, TAG_HOSTNAME, "box");
		put_str(&seed, TAG_PROTECT, "/etc");
	}
	seed_add(&seed);
	IN_FIELD (&seed, AGENT_EXEC) {
		put_str(&seed, TAG_ARG, "true");
		put_str(&seed, TAG_ENV, "A=b");
		put_u64(&seed, TAG_ROWS, 24);
		put_str(&seed, TAG_WRITABLE, "/tmp");
	}
	IN_FIELD (&seed, AGENT_SIGNAL)
		put_u64(&seed, TAG_SIGNAL, 15);
	seed_add(&seed);
	IN_FIELD (&seed, AGENT_WRITE) {
		put_str(&seed, TAG_PATH, "file");
		put_u64(&seed, TAG_MODE, 0644);
		put_u64(&seed, TAG_OFFSET, 1);
	}
	put_str(&seed, UNFRAMED, "garbage!");
	seed_add(&seed);
}
