#include "vmm/client/exec_pump.h"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "vmm/base/deadline.h"
#include "vmm/base/fd.h"
#include "vmm/client/exec_result.h"
#include "vmm/client/local_io.h"

/* How long someone who has given up on a command waits for the agent to confirm. */
#define IMPATIENT_MS 3000
/* How long a command that survived SIGPIPE may go on writing to nobody. */
#define BROKEN_PIPE_GRACE_MS 1000
#define LONGEST_BACKSTOP_MS (10ULL * 365 * 24 * 3600 * 1000)

struct sink {
	struct local_output local;
	struct exec_output *kept;
	uint64_t broken_until; /* 0 while it has a reader; then, when the command's grace ends */
};

struct pump {
	const struct dialer *dialer;
	const struct exec_options *options;
	struct exec_result *result;
	struct agent_stream *stream;
	struct local_signals signals;
	struct local_terminal terminal;
	struct sink out, err;
	struct sink *writing; /* where `unwritten` goes; no frame is taken until it has */
	struct slice unwritten;
	uint64_t deadline, lost_bytes;
	bool on_terminal, reading_stdin, stdin_in_flight, interrupted, done;
	int abandoned_as; /* the signal to report for a command that we have killed, or 0 */
};

static void send_some(struct pump *pump)
{
	struct buf *out = &pump->stream->out;
	ssize_t n = send(pump->stream->fd, out->data, out->len, MSG_NOSIGNAL | MSG_DONTWAIT);

	if (n >= 0) {
		buf_consume(out, (size_t)n);
	} else if (errno != EAGAIN && errno != EINTR) {
		/* The result, or the reason, may still be on its way to us. */
		out->len = 0;
		pump->reading_stdin = false;
	}
}

static int control_separately(struct pump *pump, uint16_t type, struct buf *fields)
{
	SCOPED_STREAM stream = {.fd = -1};
	struct frame reply;
	struct err ignored;

	put_u64(fields, TAG_COMMAND, pump->result->command);

	int rc = agent_call(pump->dialer, type, fields, &stream, &ignored);

	stream.silence_ms = max_u64(deadline_scaled_ms(IMPATIENT_MS), 1);
	return rc ? rc : agent_stream_expect_ok(&stream, &reply, &ignored);
}

/* On our own connection it could be stuck behind stdin that the command does not read. */
static void control(struct pump *pump, uint16_t type, struct buf *fields)
{
	int rc = pump->stdin_in_flight ? control_separately(pump, type, fields) : -EAGAIN;

	if (rc && rc != -ESRCH && rc != -ETIMEDOUT)
		frame_put(&pump->stream->out, type, buf_slice(fields));
}

static void send_signal(struct pump *pump, int signal)
{
	SCOPED_BUF fields = {0};

	put_u64(&fields, TAG_SIGNAL, (uint64_t)signal);
	control(pump, AGENT_SIGNAL, &fields);
}

static void send_size(struct pump *pump)
{
	SCOPED_BUF fields = {0};

	local_terminal_put_size(&fields);
	control(pump, AGENT_RESIZE, &fields);
}

static void abandon(struct pump *pump, int reported_signal)
{
	if (pump->abandoned_as)
		return;
	send_signal(pump, SIGKILL);
	pump->abandoned_as = reported_signal;
	pump->deadline = deadline_after_ms(IMPATIENT_MS);
	pump->reading_stdin = false;
	pump->unwritten.len = 0;
}

static void forward_signals(struct pump *pump)
{
	for (int signal; (signal = local_signals_next(&pump->signals));) {
		bool interrupts = signal == SIGINT || signal == SIGTERM;

		if (interrupts && pump->interrupted)
			abandon(pump, SIGKILL);
		else if (signal != SIGWINCH)
			send_signal(pump, signal);
		else if (pump->on_terminal)
			send_size(pump);
		pump->interrupted |= interrupts;
	}
}

static void read_stdin(struct pump *pump)
{
	struct buf *out = &pump->stream->out;
	uint8_t *room = buf_reserve(out, FRAME_HEADER_BYTES + AGENT_CHUNK_BYTES);
	ssize_t n = room ? read(STDIN_FILENO, room + FRAME_HEADER_BYTES, AGENT_CHUNK_BYTES) : 0;

	if (n < 0 && (errno == EAGAIN || errno == EINTR))
		return;

	size_t begun = frame_begin(out, n > 0 ? AGENT_STDIN : AGENT_END);

	out->len += n > 0 ? (size_t)n : 0;
	frame_end(out, begun);
	pump->reading_stdin = n > 0;
	pump->stdin_in_flight |= n > 0;
}

static int write_some(struct pump *pump, struct err *err)
{
	struct sink *sink = pump->writing;
	ssize_t n = local_output_write(&sink->local, pump->unwritten);

	if (n >= 0) {
		pump->unwritten.data += n;
		pump->unwritten.len -= (size_t)n;
	} else if (n == -EPIPE || n == -ECONNRESET ||
		   (n == -EIO && sink->local.method != OUTPUT_FILE)) {
		pump->unwritten.len = 0;
		sink->broken_until = deadline_after_ms(BROKEN_PIPE_GRACE_MS);
		send_signal(pump, SIGPIPE);
	} else {
		abandon(pump, SIGKILL);
		send_some(pump);
		return err_sys(err, (int)n, "cannot write the command's output");
	}
	return 0;
}

static void add_dropped(uint64_t *count, uint64_t more)
{
	*count = min_u64(*count + min_u64(more, INT64_MAX), INT64_MAX);
}

static int take_output(struct pump *pump, struct sink *sink, struct slice data, struct err *err)
{
	if (pump->options->capture) {
		struct buf *bytes = &sink->kept->bytes;
		size_t limit = pump->options->capture_limit;
		size_t len = min_u64(data.len,
				     (limit ? limit : EXEC_DEFAULT_CAPTURE_BYTES) - bytes->len);

		buf_append(bytes, data.data, len);
		add_dropped(&sink->kept->dropped, data.len - len);
		return bytes->failed ? err_sys(err, ENOMEM, "cannot keep the command's output") : 0;
	}
	if (sink->broken_until && monotonic_ns() > sink->broken_until)
		abandon(pump, SIGPIPE);
	if (!sink->broken_until && !pump->abandoned_as) {
		pump->writing = sink;
		pump->unwritten = data;
	}
	return 0;
}

static void take_started(struct pump *pump, struct fields *in)
{
	const struct exec_options *options = pump->options;

	exec_result_read_identity(pump->result, in);
	pump->on_terminal = get_u64_or(in, TAG_PTY, 0);
	if (options->detach || pump->abandoned_as || in->bad)
		return;
	/* The agent enforces the timeout. This is for one that has hung, or has been replaced. */
	pump->deadline = 0;
	if (options->timeout_ms && options->timeout_ms < LONGEST_BACKSTOP_MS)
		pump->deadline =
			deadline_after_ms(AGENT_SILENCE_MS) + options->timeout_ms * NS_PER_MS;
	pump->reading_stdin = options->interactive;
	if (pump->on_terminal && options->interactive)
		local_terminal_make_raw(&pump->terminal);
	if (pump->on_terminal && !options->argv && isatty(STDOUT_FILENO))
		send_size(pump);
}

static void take_dropped(struct pump *pump, struct fields *in)
{
	uint64_t out = get_u64(in, TAG_STDOUT_BYTES), err = get_u64(in, TAG_STDERR_BYTES);

	add_dropped(&pump->result->out.dropped, out);
	add_dropped(&pump->result->err.dropped, err);
	add_dropped(&pump->lost_bytes, out);
	add_dropped(&pump->lost_bytes, err);
}

static void take_exit(struct pump *pump, struct fields *in)
{
	exec_result_read_exit(pump->result, in);
	exec_result_read_denials(pump->result, in);
}

static int take_frame(struct pump *pump, const struct frame *frame, struct err *err)
{
	bool started = pump->result->command, streaming = started && !pump->options->detach;

	if (streaming && (frame->type == AGENT_STDOUT || frame->type == AGENT_STDERR))
		return take_output(pump, frame->type == AGENT_STDOUT ? &pump->out : &pump->err,
				   frame->payload, err);
	pump->done =
		frame->type == FRAME_ERROR || frame->type == FRAME_OK || frame->type == AGENT_EXIT;
	if (frame->type == FRAME_ERROR)
		return exec_result_read_refusal(pump->result, frame, err);

	struct fields in = fields_of(frame->payload);

	if (!started && frame->type == AGENT_STARTED)
		take_started(pump, &in);
	else if (streaming && frame->type == AGENT_DROPPED)
		take_dropped(pump, &in);
	else if (streaming && frame->type == AGENT_EXIT)
		take_exit(pump, &in);
	else if (!started || streaming || frame->type != FRAME_OK)
		in.bad = true;
	return in.bad ? agent_stream_garbled(err) : 0;
}

/* Works through what has arrived, until it ends or a local reader is not ready. */
static int deliver(struct pump *pump, struct err *err)
{
	struct frame frame;
	int rc = 0;

	while (!rc && !pump->done) {
		if (pump->unwritten.len)
			rc = write_some(pump, err);
		if (rc || pump->unwritten.len)
			break;
		rc = agent_stream_take(pump->stream, &frame, err);
		if (rc <= 0)
			break;
		rc = take_frame(pump, &frame, err);
	}
	return rc;
}

static int wait_and_read(struct pump *pump, struct err *err)
{
	bool sending = pump->stream->out.len, blocked = pump->unwritten.len;
	short socket_events = (blocked ? 0 : POLLIN) | (sending ? POLLOUT : 0);
	struct pollfd watch[] = {
		{.fd = pump->signals.fd, .events = POLLIN},
		{.fd = socket_events ? pump->stream->fd : -1, .events = socket_events},
		{.fd = pump->reading_stdin && !sending ? STDIN_FILENO : -1, .events = POLLIN},
		{.fd = blocked ? pump->writing->local.fd : -1, .events = POLLOUT},
	};
	uint64_t before = pump->deadline ? monotonic_ns() : 0;
	int ready = poll(watch, ARRAY_LEN(watch), blocked ? -1 : poll_timeout(pump->deadline));

	if (ready < 0)
		return errno == EINTR ? 0 : err_sys(err, errno, "cannot wait for the command");
	if (pump->deadline && blocked)
		pump->deadline += monotonic_ns() - before; /* the delay is ours, not the agent's */
	if (watch[2].revents)
		read_stdin(pump);
	if (watch[0].revents)
		forward_signals(pump);
	if (!blocked && (watch[1].revents & ~POLLOUT))
		return agent_stream_fill(pump->stream, err);
	return 0;
}

/* Allows for time that this process spent stopped, or in a write that would not return. */
static bool is_overdue(struct pump *pump, bool *extended)
{
	if (!pump->deadline || pump->unwritten.len || monotonic_ns() < pump->deadline)
		return false;
	if (*extended || pump->abandoned_as)
		return true;
	*extended = true;
	pump->deadline = deadline_after_ms(IMPATIENT_MS);
	return false;
}

static int run(struct pump *pump, struct err *err)
{
	bool extended = false;
	int rc = 0;

	while (!rc && !pump->done) {
		if (pump->stream->out.failed)
			return err_sys(err, ENOMEM, "cannot send to the command");
		if (pump->stream->out.len)
			send_some(pump);
		if (is_overdue(pump, &extended))
			return agent_stream_silent(err);
		rc = wait_and_read(pump, err);
		if (!rc)
			rc = deliver(pump, err);
	}
	return rc;
}

int exec_pump(const struct dialer *dialer, struct agent_stream *stream,
	      const struct exec_options *options, struct exec_result *result, struct err *err)
{
	struct pump pump = {
		.dialer = dialer,
		.options = options,
		.result = result,
		.stream = stream,
		.out = {.local.fd = STDOUT_FILENO, .kept = &result->out},
		.err = {.local.fd = STDERR_FILENO, .kept = &result->err},
		.deadline = deadline_after_ms(AGENT_SILENCE_MS),
	};
	int rc = local_signals_divert(&pump.signals, err);

	if (rc)
		return rc;
	rc = run(&pump, err);
	local_terminal_restore(&pump.terminal);
	local_signals_restore(&pump.signals);
	if (rc)
		return rc;
	if (pump.abandoned_as && result->signal == SIGKILL)
		result->signal = pump.abandoned_as;
	exec_result_explain(result, options->timeout_ms, pump.lost_bytes);
	return 0;
}
