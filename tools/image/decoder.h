/* Reads a descriptor to its end, takes off any compression, and verifies a digest on the way. */
#pragma once

#include <archive.h>
#include <stdatomic.h>
#include <zlib.h>

#include "tools/image/oci.h"

#define DECODER_MAGIC_BYTES 6

enum compression {
	COMPRESSION_NONE,
	COMPRESSION_GZIP,
	COMPRESSION_OTHER, /* zstd, xz or bzip2 */
};

struct decoder {
	int fd, stop_fd;                   /* borrowed */
	const struct oci_descriptor *blob; /* NULL if nothing is known of the input */
	struct digest_check check;
	_Atomic uint64_t bytes_read;

	uint8_t *input;
	struct slice unused; /* of `input` */
	int input_failure;
	struct err input_err;

	bool started, ended;
	enum compression compression;
	z_stream gzip;
	struct archive *filter;
};

enum compression compression_of(struct slice start);

/* A wait for input ends once `stop_fd` is readable. Call decoder_fini whatever the result. */
MUST_CHECK int decoder_init(struct decoder *decoder, int fd, int stop_fd,
			    const struct oci_descriptor *blob, struct err *err);
void decoder_fini(struct decoder *decoder);
/* Returns a count of bytes, or 0 at the end of input that has proved sound. */
MUST_CHECK ssize_t decoder_read(struct decoder *decoder, uint8_t *to, size_t capacity,
				struct err *err);
