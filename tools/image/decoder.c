#include "tools/image/decoder.h"

#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

#define INPUT_BYTES (128 * KIB)
#define GZIP_WINDOW_BITS (MAX_WBITS + 16)

enum compression compression_of(struct slice start)
{
	static const char *const others[] = {"\x28\xb5\x2f\xfd", "\xfd\x37zXZ", "BZh"};

	if (start.len < DECODER_MAGIC_BYTES)
		return COMPRESSION_NONE;
	if (memcmp(start.data, "\x1f\x8b\x08", 3) == 0)
		return COMPRESSION_GZIP;
	for (size_t i = 0; i < ARRAY_LEN(others); i++)
		if (memcmp(start.data, others[i], strlen(others[i])) == 0)
			return COMPRESSION_OTHER;
	/* zstd may open with a skippable frame. */
	return load_le32(start.data) >> 4 == 0x184d2a5 ? COMPRESSION_OTHER : COMPRESSION_NONE;
}

static ssize_t read_fd(struct decoder *decoder, uint8_t *to, size_t capacity, struct err *err)
{
	struct pollfd waits[] = {{decoder->fd, POLLIN, 0}, {decoder->stop_fd, POLLIN, 0}};
	const struct oci_descriptor *blob = decoder->blob;

	if (blob && !(capacity = min_u64(capacity, blob->size - decoder->bytes_read)))
		return 0;
	if (TEMP_FAILURE_RETRY(poll(waits, ARRAY_LEN(waits), -1)) < 0 || waits[1].revents)
		return err_set(err, ECANCELED, "reading was stopped");

	ssize_t len = TEMP_FAILURE_RETRY(read(decoder->fd, to, capacity));
	if (len < 0)
		return err_sys(err, errno, "cannot read it");
	if (len == 0 && blob)
		return err_set(err, EBADMSG, "it is truncated: it has %ju of its %ju bytes",
			       (uintmax_t)decoder->bytes_read, (uintmax_t)blob->size);
	if (blob && !blob->is_diff_id)
		digest_check_add(&decoder->check, to, (size_t)len);
	decoder->bytes_read += (uint64_t)len;
	return len;
}

/* A failure reads as the end of the input, and is reported in place of what that causes. */
static size_t read_input(struct decoder *decoder, uint8_t *to, size_t capacity)
{
	ssize_t len =
		decoder->input_failure ? 0 : read_fd(decoder, to, capacity, &decoder->input_err);

	if (len < 0)
		decoder->input_failure = (int)len;
	return len < 0 ? 0 : (size_t)len;
}

static struct slice take_input(struct decoder *decoder)
{
	struct slice taken = decoder->unused;

	decoder->unused.len = 0;
	if (taken.len)
		return taken;
	return (struct slice){decoder->input, read_input(decoder, decoder->input, INPUT_BYTES)};
}

static ssize_t read_plain(struct decoder *decoder, uint8_t *to, size_t capacity)
{
	size_t len = min_u64(capacity, decoder->unused.len);

	if (len == 0)
		return (ssize_t)read_input(decoder, to, capacity);
	memcpy(to, decoder->unused.data, len);
	decoder->unused = (struct slice){decoder->unused.data + len, decoder->unused.len - len};
	return (ssize_t)len;
}

static bool has_gzip_input(struct decoder *decoder)
{
	if (decoder->gzip.avail_in == 0) {
		struct slice input = take_input(decoder);

		decoder->gzip.next_in = (Bytef *)input.data;
		decoder->gzip.avail_in = (uInt)input.len;
	}
	return decoder->gzip.avail_in > 0;
}

/* libarchive's gzip filter ignores the checksum, and would pass damaged files without a word. */
static ssize_t read_gzip(struct decoder *decoder, uint8_t *to, size_t capacity, struct err *err)
{
	z_stream *gzip = &decoder->gzip;

	gzip->next_out = to;
	gzip->avail_out = (uInt)capacity;
	while (gzip->avail_out > 0 && !decoder->ended) {
		int status = has_gzip_input(decoder) ? inflate(gzip, Z_NO_FLUSH) : Z_BUF_ERROR;

		if (status != Z_OK && status != Z_STREAM_END)
			return err_set(err, EILSEQ,
				       "the archive is truncated or damaged: bad gzip data");
		/* Another member may follow. Anything else is padding. */
		if (status == Z_STREAM_END)
			decoder->ended = !has_gzip_input(decoder) || gzip->next_in[0] != 0x1f ||
					 inflateReset(gzip) != Z_OK;
	}
	return (ssize_t)(capacity - gzip->avail_out);
}

static la_ssize_t feed_filter(struct archive *filter, void *context, const void **data)
{
	struct slice input = take_input(context);

	(void)filter;
	*data = input.data;
	return (la_ssize_t)input.len;
}

static int filter_error(const struct decoder *decoder, struct err *err)
{
	return err_set(err, EILSEQ, "the archive is truncated or damaged: %s",
		       archive_error_string(decoder->filter) ?: "bad compressed data");
}

static int open_filter(struct decoder *decoder, struct err *err)
{
	struct archive *filter = decoder->filter = archive_read_new();
	struct archive_entry *entry;

	if (!filter)
		return err_set(err, ENOMEM, "out of memory");
	archive_read_support_filter_xz(filter);
	archive_read_support_filter_zstd(filter);
	archive_read_support_filter_bzip2(filter);
	archive_read_support_format_raw(filter);
	archive_read_support_format_empty(filter);

	int status = archive_read_open(filter, decoder, NULL, feed_filter, NULL)
			     ?: archive_read_next_header(filter, &entry);
	decoder->ended = status == ARCHIVE_EOF;
	return status == ARCHIVE_OK || decoder->ended ? 0 : filter_error(decoder, err);
}

static ssize_t read_filter(struct decoder *decoder, uint8_t *to, size_t capacity, struct err *err)
{
	ssize_t len = decoder->ended ? 0 : archive_read_data(decoder->filter, to, capacity);

	return len < 0 ? filter_error(decoder, err) : len;
}

static int start(struct decoder *decoder, struct err *err)
{
	size_t len = 0, got;

	do
		len += got = read_input(decoder, decoder->input + len, INPUT_BYTES - len);
	while (got > 0 && len < DECODER_MAGIC_BYTES);
	decoder->started = true;
	decoder->unused = (struct slice){decoder->input, len};
	decoder->compression = compression_of(decoder->unused);

	if (decoder->compression == COMPRESSION_GZIP &&
	    inflateInit2(&decoder->gzip, GZIP_WINDOW_BITS) != Z_OK)
		return err_set(err, ENOMEM, "out of memory");
	return decoder->compression == COMPRESSION_OTHER ? open_filter(decoder, err) : 0;
}

static ssize_t decode(struct decoder *decoder, uint8_t *to, size_t capacity, struct err *err)
{
	int rc = decoder->started ? 0 : start(decoder, err);

	if (rc < 0)
		return rc;
	switch (decoder->compression) {
	case COMPRESSION_GZIP:
		return read_gzip(decoder, to, capacity, err);
	case COMPRESSION_OTHER:
		return read_filter(decoder, to, capacity, err);
	default:
		return read_plain(decoder, to, capacity);
	}
}

/* `rc` is how decoding ended. A wrong digest explains bad compressed data, so it goes first. */
static int finish(struct decoder *decoder, int rc, struct err *err)
{
	const struct oci_descriptor *blob = decoder->blob;

	while (blob && take_input(decoder).len > 0)
		continue;
	if (decoder->input_failure) {
		*err = decoder->input_err;
		return decoder->input_failure;
	}
	if (!blob || (rc < 0 && blob->is_diff_id))
		return rc;
	return digest_check_finish(&decoder->check, err) ?: rc;
}

ssize_t decoder_read(struct decoder *decoder, uint8_t *to, size_t capacity, struct err *err)
{
	ssize_t len = decode(decoder, to, capacity, err);

	if (len <= 0)
		return finish(decoder, (int)len, err);
	if (decoder->blob && decoder->blob->is_diff_id)
		digest_check_add(&decoder->check, to, (size_t)len);
	return len;
}

int decoder_init(struct decoder *decoder, int fd, int stop_fd, const struct oci_descriptor *blob,
		 struct err *err)
{
	*decoder = (struct decoder){
		.fd = fd, .stop_fd = stop_fd, .blob = blob, .input = malloc(INPUT_BYTES)};
	if (!decoder->input)
		return err_set(err, ENOMEM, "out of memory");
	return blob ? digest_check_init(&decoder->check, &blob->digest, err) : 0;
}

void decoder_fini(struct decoder *decoder)
{
	archive_read_free(decoder->filter);
	inflateEnd(&decoder->gzip);
	digest_check_fini(&decoder->check);
	free(decoder->input);
}
