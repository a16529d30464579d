/* One gzip member over a descriptor. Unlike zlib's gzFile, it takes nothing else for one. */
#pragma once

#include <zlib.h>

#include "vmm/base/util.h"

struct gzip_stream {
	z_stream zlib;
	int fd; /* borrowed */
	bool writing, ended;
	uint8_t buffer[64 * KIB];
};

MUST_CHECK int gzip_open(struct gzip_stream *stream, int fd, bool writing);
void gzip_close(struct gzip_stream *stream);

/* `len` is below 4 GiB. Reading gives -ENODATA for a cut stream, -EBADMSG for a damaged one. */
MUST_CHECK int gzip_write(struct gzip_stream *stream, const void *data, size_t len);
MUST_CHECK int gzip_read(struct gzip_stream *stream, void *data, size_t len);
/* Writes the checksum; or checks it, and that nothing comes before or after it. */
MUST_CHECK int gzip_finish(struct gzip_stream *stream);
