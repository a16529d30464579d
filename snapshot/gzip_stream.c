#include "snapshot/gzip_stream.h"

#include <errno.h>
#include <unistd.h>

#include "vmm/base/fd.h"

#define GZIP_WINDOW_BITS (MAX_WBITS + 16)
#define DEFAULT_MEMORY_LEVEL 8

int gzip_open(struct gzip_stream *stream, int fd, bool writing)
{
	stream->zlib = (z_stream){0};
	stream->fd = fd;
	stream->writing = writing;
	stream->ended = false;

	int result =
		writing ? deflateInit2(&stream->zlib, Z_BEST_SPEED, Z_DEFLATED, GZIP_WINDOW_BITS,
				       DEFAULT_MEMORY_LEVEL, Z_DEFAULT_STRATEGY)
			: inflateInit2(&stream->zlib, GZIP_WINDOW_BITS);

	return result == Z_OK ? 0 : -ENOMEM;
}

void gzip_close(struct gzip_stream *stream)
{
	if (stream->writing)
		deflateEnd(&stream->zlib);
	else
		inflateEnd(&stream->zlib);
}

static int compress_input(struct gzip_stream *stream, int flush)
{
	int rc = 0;

	do {
		stream->zlib.next_out = stream->buffer;
		stream->zlib.avail_out = sizeof(stream->buffer);
		deflate(&stream->zlib, flush);
		rc = fd_write_all(stream->fd, stream->buffer,
				  sizeof(stream->buffer) - stream->zlib.avail_out);
	} while (!rc && !stream->zlib.avail_out);
	return rc;
}

int gzip_write(struct gzip_stream *stream, const void *data, size_t len)
{
	stream->zlib.next_in = (Bytef *)data;
	stream->zlib.avail_in = (uInt)len;
	return compress_input(stream, Z_NO_FLUSH);
}

static int refill(struct gzip_stream *stream)
{
	ssize_t n;

	if (stream->zlib.avail_in)
		return 0;
	do
		n = read(stream->fd, stream->buffer, sizeof(stream->buffer));
	while (n < 0 && errno == EINTR);
	if (n <= 0)
		return n ? -errno : -ENODATA;
	stream->zlib.next_in = stream->buffer;
	stream->zlib.avail_in = (uInt)n;
	return 0;
}

/* Stops when `data` is full or the stream has ended. */
static int expand(struct gzip_stream *stream, void *data, size_t len)
{
	stream->zlib.next_out = data;
	stream->zlib.avail_out = (uInt)len;
	while (stream->zlib.avail_out && !stream->ended) {
		int rc = refill(stream);
		int result = rc ? Z_OK : inflate(&stream->zlib, Z_NO_FLUSH);

		if (rc || (result != Z_OK && result != Z_STREAM_END))
			return rc ? rc : result == Z_MEM_ERROR ? -ENOMEM : -EBADMSG;
		stream->ended = result == Z_STREAM_END;
	}
	return 0;
}

int gzip_read(struct gzip_stream *stream, void *data, size_t len)
{
	int rc = expand(stream, data, len);

	return !rc && stream->zlib.avail_out ? -EBADMSG : rc;
}

int gzip_finish(struct gzip_stream *stream)
{
	uint8_t surplus;

	if (stream->writing)
		return compress_input(stream, Z_FINISH);

	int rc = expand(stream, &surplus, sizeof(surplus));

	stream->zlib.next_out = NULL;
	if (rc || !stream->zlib.avail_out)
		return rc ? rc : -EBADMSG;
	rc = refill(stream);
	return rc == -ENODATA ? 0 : rc ? rc : -EBADMSG;
}
