#include "tools/image/tape.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tools/image/decoder.h"
#include "vmm/base/fd.h"

#define READ_BYTES (256 * KIB)

int tape_open(struct tape *tape, int fd, int spool_fd, struct err *err)
{
	off_t offset = lseek(fd, 0, SEEK_CUR);
	uint8_t magic[DECODER_MAGIC_BYTES];
	struct stat status;

	*tape = (struct tape){.kept_fd = spool_fd, .buffer = malloc(READ_BYTES)};
	if (!tape->buffer)
		return err_set(err, ENOMEM, "out of memory");
	if (fstat(fd, &status) == 0 && S_ISREG(status.st_mode) && status.st_size > offset)
		tape->input_bytes = (uint64_t)(status.st_size - offset);

	if (tape->input_bytes && fd_pread_all(fd, magic, sizeof(magic), (uint64_t)offset) == 0 &&
	    compression_of((struct slice){magic, sizeof(magic)}) == COMPRESSION_NONE) {
		tape->kept_fd = fd;
		tape->kept_offset = (uint64_t)offset;
		tape->kept_bytes = tape->input_bytes;
		return 0;
	}
	/* If it is a pipe, a larger one saves switches between its two ends. */
	fcntl(fd, F_SETPIPE_SZ, (int)MIB);
	tape->is_spooling = true;
	return stream_open(fd, NULL, &tape->stream, err);
}

int tape_open_layer(struct tape *tape, int fd, const struct oci_descriptor *layer, struct err *err)
{
	*tape = (struct tape){.kept_fd = -1, .input_bytes = layer->size};
	return stream_open(fd, layer, &tape->stream, err);
}

void tape_close(struct tape *tape)
{
	stream_close(tape->stream);
	free(tape->buffer);
}

static int read_kept(struct tape *tape, struct slice *chunk, struct err *err)
{
	size_t len = min_u64(READ_BYTES, tape->kept_bytes - tape->position);
	int rc = fd_pread_all(tape->kept_fd, tape->buffer, len, tape->kept_offset + tape->position);

	*chunk = (struct slice){tape->buffer, len};
	return rc < 0 ? err_sys(err, rc, "cannot read it") : 1;
}

static int spool(struct tape *tape, struct slice chunk, struct err *err)
{
	int rc = fd_pwrite_all(tape->kept_fd, chunk.data, chunk.len, tape->kept_bytes);

	if (rc < 0)
		return err_sys(err, rc, "cannot keep a temporary copy in the store");
	tape->kept_bytes += chunk.len;
	return 1;
}

int tape_next(struct tape *tape, struct slice *chunk, struct err *err)
{
	int rc = 0;

	if (tape->position < tape->kept_bytes)
		rc = read_kept(tape, chunk, err);
	else if (tape->stream)
		rc = stream_next(tape->stream, chunk, err);
	if (rc > 0 && tape->is_spooling)
		rc = spool(tape, *chunk, err);
	if (rc <= 0)
		*chunk = (struct slice){0};
	tape->position += chunk->len;
	return rc;
}

uint64_t tape_skip(struct tape *tape, uint64_t len)
{
	len = tape->position < tape->kept_bytes ? min_u64(len, tape->kept_bytes - tape->position)
						: 0;
	tape->position += len;
	return len;
}

void tape_rewind(struct tape *tape)
{
	tape->position = 0;
	tape->is_spooling = false;
}

uint64_t tape_bytes_read(const struct tape *tape)
{
	return tape->stream ? stream_bytes_read(tape->stream) : tape->position;
}
