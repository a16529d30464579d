#include "guest/interpreter/relay.h"

#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "guest/interpreter/protocol.h"
#include "vmm/base/fd.h"
#include "vmm/base/frame.h"
#include "vmm/base/json.h"

#define CHUNK_BYTES (64 * KIB)
#define STREAM_COUNT 2

struct stream {
	const char *name;
	int from, to;
	struct buf held; /* in JSON, the start of a character whose end has not come yet */
};

struct relay {
	int socket;
	bool json, done;
	struct stream streams[STREAM_COUNT];
	struct buf storage;
	struct relay_result *result;
};

static volatile sig_atomic_t call_socket = -1;

/* The supervisor takes a half-close for an interrupt, just as it takes our death. */
static void interrupt(int signal)
{
	int saved = errno;

	(void)signal;
	shutdown(call_socket, SHUT_WR);
	errno = saved;
}

static size_t unfinished_character_bytes(struct slice text)
{
	for (size_t len = 1; len <= min_u64(text.len, 3); len++) {
		uint8_t byte = text.data[text.len - len];
		size_t whole = byte >= 0xf0 ? 4 : byte >= 0xe0 ? 3 : byte >= 0xc0 ? 2 : 1;

		if ((byte & 0xc0) != 0x80)
			return whole > len ? len : 0;
	}
	return 0;
}

static int print_event(const struct stream *stream, struct slice text)
{
	json_t *event = json_pack("{s:s,s:o,s:o}", "type", stream->name, "text", json_text(text),
				  "timestamp", json_count(clock_ns(CLOCK_REALTIME)));
	char *line = event ? json_dumps(event, JSON_STYLE) : NULL;
	int rc = -ENOMEM;

	if (line) {
		size_t len = strlen(line);

		line[len] = '\n';
		rc = fd_write_all(STDOUT_FILENO, line, len + 1);
	}
	free(line);
	json_decref(event);
	return rc;
}

static int print_held(struct stream *stream, bool json, size_t len)
{
	struct slice text = {stream->held.data, len};

	if (!len)
		return 0;

	int rc = json ? print_event(stream, text) : fd_write_all(stream->to, text.data, len);

	buf_consume(&stream->held, len);
	return rc;
}

/* Takes only what the pipe holds now, so that a busy background job cannot keep us here. */
static int drain(struct stream *stream, bool json)
{
	int left = 0, rc = 0;

	if (stream->from >= 0 && ioctl(stream->from, FIONREAD, &left))
		return -errno;
	while (!rc && left > 0) {
		size_t wanted = min_u64((uint64_t)left, CHUNK_BYTES);
		uint8_t *room = buf_reserve(&stream->held, wanted);
		ssize_t got = room ? read(stream->from, room, wanted) : 0;

		if (got <= 0)
			return room ? 0 : -ENOMEM;
		left -= (int)got;
		stream->held.len += (size_t)got;

		size_t kept = json ? unfinished_character_bytes(buf_slice(&stream->held)) : 0;

		rc = print_held(stream, json, stream->held.len - kept);
	}
	return rc;
}

static int drain_all(struct relay *relay)
{
	int rc = 0;

	for (size_t i = 0; !rc && i < STREAM_COUNT; i++)
		rc = drain(&relay->streams[i], relay->json);
	return rc;
}

static int begin_call(struct relay *relay, struct slice pid, struct frame_fds *fds)
{
	const struct sigaction action = {.sa_handler = interrupt, .sa_flags = SA_RESTART};

	if (pid.len != sizeof(uint64_t) || fds->count != STREAM_COUNT)
		return -EPROTO;
	relay->result->context_pid = load_le64(pid.data);
	relay->streams[1].from = frame_fds_take_last(fds);
	relay->streams[0].from = frame_fds_take_last(fds);
	/* Until now the call was only queued, and a signal could simply end us. */
	call_socket = relay->socket;
	return sigaction(SIGINT, &action, NULL) || sigaction(SIGTERM, &action, NULL) ? -errno : 0;
}

static int obey(struct relay *relay, const struct frame *frame, struct frame_fds *fds)
{
	switch (frame->type) {
	case PY_STARTED:
		return begin_call(relay, frame->payload, fds);
	case PY_STDOUT:
		return fd_write_all(STDOUT_FILENO, frame->payload.data, frame->payload.len);
	case PY_STDERR:
		return fd_write_all(STDERR_FILENO, frame->payload.data, frame->payload.len);
	case PY_SYNC:
		send(relay->socket, "", 1, MSG_NOSIGNAL); /* after an interrupt, nobody waits */
		return 0;
	case PY_DONE:
		relay->done = true;
		relay->result->status = frame->payload.len ? frame->payload.data[0] : 0;
		return 0;
	default:
		return -EPROTO;
	}
}

static int take_frame(struct relay *relay)
{
	struct frame_fds fds;
	struct frame frame;
	int rc = frame_receive_fds(relay->socket, &relay->storage, PY_MAX_REPLY_BYTES, &frame, &fds,
				   0);
	int drained = drain_all(relay);

	if (rc)
		return rc == -ECONNRESET ? -EPIPE : rc;
	rc = drained ? drained : obey(relay, &frame, &fds);
	frame_fds_close(&fds);
	return rc;
}

static int step(struct relay *relay)
{
	struct pollfd watched[] = {
		{relay->streams[0].from, POLLIN, 0},
		{relay->streams[1].from, POLLIN, 0},
		{relay->socket, POLLIN, 0},
	};

	if (poll(watched, ARRAY_LEN(watched), -1) < 0)
		return errno == EINTR ? 0 : -errno;
	return watched[STREAM_COUNT].revents ? take_frame(relay) : drain_all(relay);
}

int relay_request(int socket, uint16_t type, struct slice request, bool json,
		  struct relay_result *result, struct err *err)
{
	struct relay relay = {
		.socket = socket,
		.json = json,
		.streams = {{"stdout", -1, STDOUT_FILENO, {0}}, {"stderr", -1, STDERR_FILENO, {0}}},
		.result = result,
	};
	int rc = frame_send(socket, type, request, 0);

	*result = (struct relay_result){0};
	/* A server that refuses us says why, and hangs up without reading. */
	if (rc == -EPIPE || rc == -ECONNRESET)
		rc = 0;
	while (!rc && !relay.done)
		rc = step(&relay);
	call_socket = -1;
	for (size_t i = 0; i < STREAM_COUNT; i++) {
		struct stream *stream = &relay.streams[i];
		int printed = print_held(stream, json, stream->held.len);

		rc = rc ? rc : printed;
		fd_close(&stream->from);
		buf_free(&stream->held);
	}
	buf_free(&relay.storage);
	if (rc == -EPIPE)
		return err_set(err, rc, "the interpreter's server has ended, and has no variables");
	return rc ? err_sys(err, rc, "cannot pass on the interpreter's output") : 0;
}
