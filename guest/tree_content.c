/* A file's bytes to and from a stream. */
#include <poll.h>
#include <unistd.h>

#include "guest/tree.h"
#include "vmm/base/fd.h"

#define PEER_CHECK_MS 500

void tree_progress_add(struct tree_progress *progress, uint64_t files, uint64_t bytes)
{
	progress->files += files;
	progress->bytes += bytes;
	if (progress->advanced)
		progress->advanced(progress);
}

/*
 * The other end of a FIFO may never come, and a worker must not outlast its client. The host has
 * to go on waiting: its peer may have gone because it has sent everything.
 */
static int wait_for_file(const struct agent_stream *stream, int fd, short events)
{
	int rc;

	while ((rc = fd_wait(fd, events, monotonic_ns() + PEER_CHECK_MS * NS_PER_MS)) == -ETIMEDOUT)
		if (stream->serves_peer && agent_peer_gone(stream->fd))
			return -EPIPE;
	return rc;
}

int tree_write_content(const struct agent_stream *stream, int fd, struct slice data)
{
	int rc = 0;

	for (size_t done = 0; !rc && done < data.len;) {
		ssize_t n = write(fd, data.data + done, data.len - done);

		if (n >= 0)
			done += (size_t)n;
		else if (errno == EAGAIN)
			rc = wait_for_file(stream, fd, POLLOUT);
		else if (errno != EINTR)
			rc = -errno;
	}
	return rc;
}

static ssize_t read_frame(struct buf *out, int fd, size_t len)
{
	uint8_t *room = buf_reserve(out, FRAME_HEADER_BYTES + len);
	ssize_t n = room ? read(fd, room + FRAME_HEADER_BYTES, len) : -1;

	if (n <= 0)
		return n ? -errno : 0;

	size_t begun = frame_begin(out, AGENT_DATA);

	out->len += (size_t)n;
	frame_end(out, begun);
	return n;
}

int tree_send_content(struct agent_stream *stream, int fd, uint64_t limit, const char *path,
		      struct tree_progress *progress, struct err *err)
{
	int rc = 0;

	/* To the end and not to the stated size, which is 0 for the files of /proc. */
	for (ssize_t n; !rc && limit &&
			(n = read_frame(&stream->out, fd, min_u64(limit, AGENT_CHUNK_BYTES)));) {
		if (n > 0) {
			limit -= (uint64_t)n;
			tree_progress_add(progress, 0, (uint64_t)n);
			rc = agent_stream_pace(stream, err);
		} else if (n != -EAGAIN && n != -EINTR) {
			rc = err_sys(err, (int)n, "cannot read %s", path);
		} else if (!(rc = agent_stream_flush(stream, err)) &&
			   (rc = wait_for_file(stream, fd, POLLIN))) {
			rc = err_sys(err, rc, "cannot read %s", path);
		}
	}
	return rc;
}

int tree_await_writer(struct agent_stream *stream, int fifo, struct err *err)
{
	int rc = agent_stream_flush(stream, err);

	if (!rc && (rc = wait_for_file(stream, fifo, POLLIN)))
		rc = err_sys(err, rc, "cannot wait for a writer");
	return rc;
}
