#include "guest/plumbing.h"

#include <fcntl.h>
#include <stdlib.h>
#include <termios.h>
#include <unistd.h>

#include "guest/feeder.h"
#include "vmm/base/fd.h"

/* Most commands print little, and a large buffer would touch new pages for nothing. */
#define FIRST_READ_BYTES 512
#define BACKLOG_READ_BYTES (16 * KIB)
/* More than a terminal can hold. */
#define TERMINAL_BUFFER_BYTES (128 * KIB)

/* An output that has outlived its command. Closing it would kill its writers with SIGPIPE. */
struct drain {
	struct agent_watch watch;
	struct agent_events *events;
};

static void drain_ready(struct agent_watch *watch, uint32_t events)
{
	struct drain *drain = CONTAINER_OF(watch, struct drain, watch);
	uint8_t discarded[BACKLOG_READ_BYTES];
	ssize_t n = events & EPOLLIN ? read(watch->fd, discarded, sizeof(discarded)) : 0;

	if (n > 0 || (n < 0 && errno == EAGAIN))
		return;
	agent_watch_close(drain->events, watch);
	free(drain);
}

static void start_drain(struct agent_events *events, struct agent_watch *output)
{
	struct drain *drain = output->fd < 0 ? NULL : malloc(sizeof(*drain));

	agent_watch_set(events, output, 0);
	if (drain) {
		*drain = (struct drain){{.fd = output->fd, .ready = drain_ready}, events};
		if (!agent_watch_set(events, &drain->watch, EPOLLIN)) {
			output->fd = -1;
			return;
		}
	}
	free(drain);
	fd_close(&output->fd);
}

static ssize_t read_for_client(struct agent_output *output, struct agent_conn *conn)
{
	uint8_t *room = buf_reserve(&conn->out, FRAME_HEADER_BYTES + output->read_size);

	agent_conn_serve_soon(conn);
	if (!room)
		return -EAGAIN;

	ssize_t n = read(output->watch.fd, room + FRAME_HEADER_BYTES, output->read_size);

	if (n <= 0)
		return n ? -errno : 0;

	size_t begun = frame_begin(&conn->out, output->type);

	conn->out.len += (size_t)n;
	frame_end(&conn->out, begun);
	if ((size_t)n == output->read_size)
		output->read_size = AGENT_CHUNK_BYTES;
	return n;
}

/* Not inlined, so that its buffer does not push the usual path onto other stack pages. */
static __attribute__((noinline)) ssize_t read_for_backlog(struct agent_output *output)
{
	uint8_t data[BACKLOG_READ_BYTES];
	ssize_t n = read(output->watch.fd, data, sizeof(data));

	if (n <= 0)
		return n ? -errno : 0;
	agent_backlog_add(&output->plumbing->backlog, output->type,
			  (struct slice){data, (size_t)n});
	return n;
}

/* Returns how much it read, and closes the output at its end. */
static size_t read_output(struct agent_output *output)
{
	struct agent_plumbing *plumbing = output->plumbing;
	ssize_t n =
		plumbing->conn ? read_for_client(output, plumbing->conn) : read_for_backlog(output);

	if (n <= 0 && n != -EAGAIN)
		agent_watch_close(plumbing->events, &output->watch);
	return n > 0 ? (size_t)n : 0;
}

static void output_ready(struct agent_watch *watch, uint32_t events)
{
	struct agent_output *output = CONTAINER_OF(watch, struct agent_output, watch);

	if (events & EPOLLIN)
		read_output(output);
	else
		agent_watch_close(output->plumbing->events, watch);
}

static void wake_writers(struct agent_plumbing *plumbing)
{
	if (plumbing->conn)
		agent_conn_serve_soon(plumbing->conn);
	for (struct agent_feeder *feeder = plumbing->feeders; feeder; feeder = feeder->next)
		agent_conn_serve_soon(feeder->conn);
}

static void close_input(struct agent_plumbing *plumbing)
{
	/* Only then can a writer be waiting. */
	if (plumbing->input.fd >= 0 && plumbing->input.wanted)
		wake_writers(plumbing);
	agent_watch_close(plumbing->events, &plumbing->input);
}

static void input_ready(struct agent_watch *watch, uint32_t events)
{
	struct agent_plumbing *plumbing = CONTAINER_OF(watch, struct agent_plumbing, input);

	(void)events;
	agent_watch_set(plumbing->events, watch, 0);
	wake_writers(plumbing);
}

void agent_plumbing_init(struct agent_plumbing *plumbing, struct agent_events *events,
			 struct agent_process *process)
{
	*plumbing = (struct agent_plumbing){
		.events = events,
		.input = {.fd = fd_take(&process->in), .ready = input_ready},
		.terminal = fd_take(&process->terminal),
	};
	for (size_t i = 0; i < ARRAY_LEN(plumbing->outputs); i++)
		plumbing->outputs[i] = (struct agent_output){
			.watch = {.fd = fd_take(i ? &process->err : &process->out),
				  .ready = output_ready},
			.plumbing = plumbing,
			.type = i ? AGENT_STDERR : AGENT_STDOUT,
			.read_size = FIRST_READ_BYTES,
		};
}

int agent_plumbing_regulate(struct agent_plumbing *plumbing)
{
	uint32_t wanted = plumbing->conn && plumbing->conn->out.len ? 0 : EPOLLIN;
	int rc = agent_watch_set(plumbing->events, &plumbing->outputs[0].watch, wanted);

	return rc ? rc : agent_watch_set(plumbing->events, &plumbing->outputs[1].watch, wanted);
}

void agent_plumbing_detach(struct agent_plumbing *plumbing)
{
	agent_backlog_salvage(&plumbing->backlog, buf_slice(&plumbing->conn->out),
			      plumbing->conn->sent);
	plumbing->conn = NULL;
	plumbing->input_written = 0;
}

bool agent_plumbing_feed_from(struct agent_plumbing *plumbing, struct slice data, size_t *written)
{
	while (plumbing->input.fd >= 0 && *written < data.len) {
		ssize_t n = write(plumbing->input.fd, data.data + *written, data.len - *written);

		if (n > 0) {
			*written += (size_t)n;
			plumbing->mid_line = !strchr("\r\n", data.data[*written - 1]);
		} else if (n < 0 && errno == EAGAIN &&
			   !agent_watch_set(plumbing->events, &plumbing->input, EPOLLOUT)) {
			return false;
		} else {
			close_input(plumbing);
		}
	}
	*written = 0;
	return true;
}

bool agent_plumbing_feed(struct agent_plumbing *plumbing, struct slice data)
{
	return agent_plumbing_feed_from(plumbing, data, &plumbing->input_written);
}

bool agent_plumbing_end_input(struct agent_plumbing *plumbing)
{
	struct termios modes;

	if (plumbing->terminal < 0 || tcgetattr(plumbing->input.fd, &modes)) {
		close_input(plumbing);
		return true;
	}

	/* In the middle of a line, the first one only hands over what was typed. */
	uint8_t keys[] = {modes.c_cc[VEOF], modes.c_cc[VEOF]};
	bool twice = plumbing->mid_line && (modes.c_lflag & ICANON);

	return agent_plumbing_feed(plumbing, (struct slice){keys, twice ? 2 : 1});
}

void agent_plumbing_collect(struct agent_plumbing *plumbing)
{
	fd_close(&plumbing->terminal);
	for (size_t i = 0; i < ARRAY_LEN(plumbing->outputs); i++) {
		struct agent_output *output = &plumbing->outputs[i];
		size_t total = output->watch.fd < 0 ? 0 : read_output(output);

		if (!total)
			continue;

		/* A background job may write for ever, but the leader's bytes fit in the buffer. */
		int capacity = fcntl(output->watch.fd, F_GETPIPE_SZ);
		size_t limit = capacity > 0 ? (size_t)capacity : TERMINAL_BUFFER_BYTES;

		for (size_t n; total < limit && (n = read_output(output));)
			total += n;
	}
}

void agent_plumbing_close(struct agent_plumbing *plumbing)
{
	fd_close(&plumbing->terminal);
	agent_watch_close(plumbing->events, &plumbing->input);
	for (; plumbing->feeders; plumbing->feeders = plumbing->feeders->next) {
		plumbing->feeders->plumbing = NULL;
		agent_conn_serve_soon(plumbing->feeders->conn);
	}
	for (size_t i = 0; i < ARRAY_LEN(plumbing->outputs); i++)
		start_drain(plumbing->events, &plumbing->outputs[i].watch);
}
