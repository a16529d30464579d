#include "vmm/keeper/flow.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "guest/protocol.h"
#include "vmm/base/fd.h"
#include "vmm/base/frame.h"

/* Less than this is cheaper to copy. */
#define LEAST_TO_PIPE (16 * KIB)
/* Further flows copy, and leave descriptors for everything else. */
#define MAX_PIPES 32

static unsigned pipe_count;

static void close_pipe(struct flow *flow)
{
	if (flow->has_pipe) {
		fd_close(&flow->pipe[0]);
		fd_close(&flow->pipe[1]);
		pipe_count--;
	}
	flow->has_pipe = false;
	flow->piped = flow->missing = flow->ahead = 0;
}

/* Splice has no flag that keeps it from waiting for a socket. */
static bool open_pipe(struct flow *flow, int from, int to)
{
	if (!flow->has_pipe && !flow->shut && pipe_count < MAX_PIPES && to >= 0 &&
	    fcntl(from, F_GETFL) & fcntl(to, F_GETFL) & O_NONBLOCK &&
	    !pipe2(flow->pipe, O_CLOEXEC | O_NONBLOCK)) {
		flow->has_pipe = true;
		pipe_count++;
	}
	return flow->has_pipe;
}

void flow_free(struct flow *flow)
{
	close_pipe(flow);
	buf_free(&flow->bytes);
}

bool flow_has_output(const struct flow *flow)
{
	return flow->checked || (flow->piped && !flow->missing);
}

bool flow_wants_input(const struct flow *flow)
{
	return !flow->ended && !flow_has_output(flow);
}

static bool is_failure(ssize_t result)
{
	return result < 0 && errno != EAGAIN && errno != EINTR;
}

static bool is_reset(ssize_t result)
{
	return result < 0 && errno == ECONNRESET;
}

static size_t copy_in(struct flow *flow, int from, size_t room)
{
	uint8_t *at = buf_reserve(&flow->bytes, room);
	ssize_t n = at ? recv(from, at, room, MSG_DONTWAIT) : 0;

	flow->ended |= !n || is_failure(n);
	flow->source_reset |= is_reset(n);
	flow->bytes.len += n > 0 ? (size_t)n : 0;
	return n > 0 ? (size_t)n : 0;
}

/* 0 may mean the end, an error, no data or a full pipe. Copying finds out which. */
static size_t pipe_in(struct flow *flow, int from, size_t most)
{
	ssize_t n = splice(from, NULL, flow->pipe[1], NULL, most, SPLICE_F_NONBLOCK);

	flow->source_reset |= is_reset(n);
	flow->piped += n > 0 ? (size_t)n : 0;
	return n > 0 ? (size_t)n : 0;
}

static size_t copy_some(struct flow *flow, int from)
{
	bool has_grown = flow->bytes.capacity > FIRST_READ_BYTES;
	size_t n = copy_in(flow, from, has_grown ? BULK_READ_BYTES : FIRST_READ_BYTES);

	if (n == FIRST_READ_BYTES)
		buf_reserve(&flow->bytes, BULK_READ_BYTES);
	return n;
}

static size_t read_raw(struct flow *flow, int from, int to)
{
	bool pipes = flow->is_bulk && open_pipe(flow, from, to);
	size_t piped = pipes ? pipe_in(flow, from, BULK_READ_BYTES) : 0;

	flow->is_bulk = (piped ? piped : copy_some(flow, from)) >= LEAST_TO_PIPE;
	return piped;
}

/* What the buffer lacks of the frame that it starts with, if that is raw and worth a pipe. */
static size_t bulk_to_come(const struct flow *flow)
{
	const struct buf *bytes = &flow->bytes;
	struct frame frame;

	if (bytes->len < FRAME_HEADER_BYTES ||
	    frame_peek(buf_slice(bytes), AGENT_MAX_PAYLOAD, &frame))
		return 0;

	size_t rest = FRAME_HEADER_BYTES + load_le32(bytes->data) - bytes->len;
	uint16_t type = load_le16(bytes->data + 4);

	return type >= AGENT_STDIN && type <= AGENT_LAST_RAW && rest >= LEAST_TO_PIPE ? rest : 0;
}

/* A pipe holds only so many pieces, and a frame may come in more. */
static void go_on_by_copying(struct flow *flow, int from)
{
	uint8_t *at = buf_reserve(&flow->bytes, flow->piped);

	if (!at || read(flow->pipe[0], at, flow->piped) != (ssize_t)flow->piped) {
		flow->ended = true;
		return;
	}
	flow->bytes.len += flow->piped;
	flow->piped = flow->missing = 0;
	copy_in(flow, from, BULK_READ_BYTES);
}

static size_t pipe_payload(struct flow *flow, int from)
{
	size_t n = pipe_in(flow, from, flow->missing);

	if (!n) {
		go_on_by_copying(flow, from);
		return 0;
	}
	flow->missing -= n;
	if (flow->missing)
		return 0;
	flow->ahead = flow->checked = flow->bytes.len;
	return flow->ahead - FRAME_HEADER_BYTES + flow->piped;
}

static size_t read_frames(struct flow *flow, int from, int to)
{
	/* Little more than a header at first, since what follows may not need copying. */
	size_t first = flow->has_pipe ? FIRST_READ_BYTES / 8 : FIRST_READ_BYTES;

	if (flow->missing)
		return pipe_payload(flow, from);
	if (flow->bytes.len < FRAME_HEADER_BYTES && copy_in(flow, from, first) < first)
		return 0;

	size_t rest = bulk_to_come(flow);

	if (rest && open_pipe(flow, from, to)) {
		flow->missing = rest;
		return pipe_payload(flow, from);
	}
	copy_in(flow, from, BULK_READ_BYTES);
	return 0;
}

size_t flow_read(struct flow *flow, enum flow_content content, int from, int to)
{
	if (content == FLOW_FRAMES)
		return read_frames(flow, from, to);
	if (content == FLOW_RAW)
		return read_raw(flow, from, to);
	copy_some(flow, from);
	return 0;
}

void flow_drop_unchecked(struct flow *flow)
{
	flow->bytes.len = flow->checked;
	if (flow->missing)
		close_pipe(flow);
}

/* Returns whether all `len` bytes have gone. */
static bool copy_out(struct flow *flow, int to, size_t len)
{
	ssize_t n = len ? send(to, flow->bytes.data, len, MSG_DONTWAIT | MSG_NOSIGNAL) : 0;
	size_t sent = n > 0 ? (size_t)n : 0;

	flow->shut |= is_failure(n);
	flow->destination_reset |= is_reset(n);
	buf_consume(&flow->bytes, sent);
	flow->checked -= sent;
	flow->ahead -= min_u64(flow->ahead, sent);
	return sent == len;
}

static bool pipe_out(struct flow *flow, int to)
{
	ssize_t n = splice(flow->pipe[0], NULL, to, NULL, flow->piped, SPLICE_F_NONBLOCK);

	flow->shut |= is_failure(n);
	flow->destination_reset |= is_reset(n);
	flow->piped -= n > 0 ? (size_t)n : 0;
	return !flow->piped;
}

void flow_write(struct flow *flow, int to)
{
	bool drains_pipe = flow->piped && !flow->missing;

	if (!flow->shut &&
	    (!drains_pipe || (copy_out(flow, to, flow->ahead) && pipe_out(flow, to))))
		copy_out(flow, to, flow->checked);
	if (!flow->shut)
		return;
	buf_consume(&flow->bytes, flow->checked);
	flow->checked = 0;
	if (drains_pipe)
		close_pipe(flow);
}

void flow_pass_on_end(struct flow *flow, int to)
{
	if (flow->ended && !flow_has_output(flow) && !flow->shut) {
		shutdown(to, SHUT_WR);
		flow->shut = true;
	}
}
