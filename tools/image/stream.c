#include "tools/image/stream.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/eventfd.h>

#include "tools/image/decoder.h"
#include "vmm/base/fd.h"

#define CHUNK_BYTES (256 * KIB)
#define CHUNK_COUNT 16

struct chunk {
	size_t len;
	uint8_t data[CHUNK_BYTES];
};

struct stream {
	struct decoder decoder;
	int stop_fd;
	pthread_t thread;
	bool has_thread, chunk_lent;
	struct err err; /* the thread's, until it has ended */

	/* Guards the fields below. Chunks from `emptied` up to `filled` are the reader's. */
	pthread_mutex_t lock;
	pthread_cond_t changed;
	uint64_t filled, emptied;
	bool stopping;
	int state; /* 1 while there may be more, then the result */

	struct chunk chunks[CHUNK_COUNT];
};

static int fill(struct stream *stream, struct chunk *chunk)
{
	for (chunk->len = 0; chunk->len < CHUNK_BYTES;) {
		ssize_t len = decoder_read(&stream->decoder, chunk->data + chunk->len,
					   CHUNK_BYTES - chunk->len, &stream->err);

		if (len <= 0)
			return (int)len;
		chunk->len += (size_t)len;
	}
	return 1;
}

static void *decode_ahead(void *context)
{
	struct stream *stream = context;

	pthread_mutex_lock(&stream->lock);
	while (stream->state > 0 && !stream->stopping) {
		struct chunk *chunk = &stream->chunks[stream->filled % CHUNK_COUNT];

		if (stream->filled - stream->emptied == CHUNK_COUNT) {
			pthread_cond_wait(&stream->changed, &stream->lock);
			continue;
		}
		pthread_mutex_unlock(&stream->lock);
		int state = fill(stream, chunk);
		pthread_mutex_lock(&stream->lock);
		stream->state = state;
		stream->filled += state >= 0 && chunk->len > 0;
		pthread_cond_signal(&stream->changed);
	}
	pthread_mutex_unlock(&stream->lock);
	return NULL;
}

int stream_open(int fd, const struct oci_descriptor *blob, struct stream **opened, struct err *err)
{
	struct stream *stream = *opened = calloc(1, sizeof(*stream));

	if (!stream)
		return err_set(err, ENOMEM, "out of memory");
	pthread_mutex_init(&stream->lock, NULL);
	pthread_cond_init(&stream->changed, NULL);
	stream->state = 1;
	stream->stop_fd = eventfd(0, EFD_CLOEXEC);
	if (stream->stop_fd < 0)
		return err_sys(err, errno, "cannot make an eventfd");

	int rc = decoder_init(&stream->decoder, fd, stream->stop_fd, blob, err);
	if (rc < 0)
		return rc;
	rc = pthread_create(&stream->thread, NULL, decode_ahead, stream);
	stream->has_thread = rc == 0;
	return rc ? err_sys(err, rc, "cannot start a thread") : 0;
}

void stream_close(struct stream *stream)
{
	if (!stream)
		return;
	if (stream->has_thread) {
		pthread_mutex_lock(&stream->lock);
		stream->stopping = true;
		pthread_cond_signal(&stream->changed);
		pthread_mutex_unlock(&stream->lock);
		fd_signal(stream->stop_fd);
		pthread_join(stream->thread, NULL);
	}
	decoder_fini(&stream->decoder);
	fd_close(&stream->stop_fd);
	free(stream);
}

int stream_next(struct stream *stream, struct slice *data, struct err *err)
{
	pthread_mutex_lock(&stream->lock);
	stream->emptied += stream->chunk_lent;
	/* Waking the thread for every chunk would cost more switches than it saves waits. */
	if (stream->filled - stream->emptied <= CHUNK_COUNT / 2)
		pthread_cond_signal(&stream->changed);
	while (stream->emptied == stream->filled && stream->state > 0)
		pthread_cond_wait(&stream->changed, &stream->lock);
	stream->chunk_lent = stream->emptied < stream->filled;

	const struct chunk *chunk = &stream->chunks[stream->emptied % CHUNK_COUNT];
	int rc = stream->chunk_lent ? 1 : stream->state;
	pthread_mutex_unlock(&stream->lock);

	*data = (struct slice){chunk->data, rc > 0 ? chunk->len : 0};
	if (rc < 0)
		*err = stream->err;
	return rc;
}

uint64_t stream_bytes_read(const struct stream *stream)
{
	return stream->decoder.bytes_read;
}
