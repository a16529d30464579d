#include "tools/serve/upload.h"

#include <ctype.h>
#include <microhttpd.h>
#include <stdlib.h>
#include <strings.h>
#define ZLIB_CONST
#include <zlib.h>

#include "tools/serve/file_call.h"
#include "tools/serve/file_entry.h"
#include "tools/serve/reply.h"
#include "vmm/base/text.h"

#define METADATA_HEADER "X-Metadata-"
#define MAX_METADATA_BYTES 4096
#define FORM_TYPE "multipart/form-data"
/* For the form's parser, and for the decompressor. */
#define BUFFER_BYTES (32 * KIB)
#define GZIP_WINDOW (16 + MAX_WBITS)

struct upload {
	const char *path, *user;
	struct buf attributes;
	size_t metadata_bytes;

	bool is_gzip, gzip_is_whole;
	z_stream gzip;
	struct MHD_PostProcessor *form;
	int form_rc; /* of the parser's callback */

	/* The file that is being written. */
	struct agent_stream stream;
	struct buf name;
	bool has_content;

	struct buf written; /* the reply, without its last bracket */
};

static void release_upload(struct exchange *exchange)
{
	struct upload *upload = exchange->state;

	MHD_destroy_post_processor(upload->form);
	if (upload->is_gzip)
		inflateEnd(&upload->gzip);
	agent_stream_close(&upload->stream);
	buf_free(&upload->attributes);
	buf_free(&upload->name);
	buf_free(&upload->written);
	free(upload);
}

static int begin_file(struct exchange *exchange, const char *path)
{
	struct upload *upload = exchange->state;
	struct file_call call = {.type = AGENT_WRITE,
				 .path = path,
				 .flag = TAG_PARENTS,
				 .attributes = buf_slice(&upload->attributes)};
	struct err err;

	if (!*path)
		return refuse(exchange, 400, "the query has no path, and the file has no name");
	if (text_copy(call.user, sizeof(call.user), upload->user))
		return refuse(exchange, 401, "username names no possible user");
	if (upload->written.len > MAX_BODY_BYTES)
		return refuse(exchange, 413, "the upload has too many files (send fewer at once)");
	upload->stream = (struct agent_stream){.fd = -1, .peer_listens = true};
	upload->has_content = false;

	int rc = file_call_start(exchange, &call, &upload->stream, &err);

	return rc ? refuse_file_call(exchange, rc, &err) : 0;
}

static int add_content(struct exchange *exchange, struct slice content)
{
	struct upload *upload = exchange->state;
	struct err err;
	int rc = 0;

	for (size_t at = 0, len; !rc && at < content.len; at += len) {
		len = min_u64(content.len - at, AGENT_CHUNK_BYTES);
		frame_put(&upload->stream.out, AGENT_DATA, (struct slice){content.data + at, len});
		upload->has_content = true;
		rc = agent_stream_pace(&upload->stream, &err);
	}
	return rc ? refuse_file_call(exchange, rc, &err) : 0;
}

/* Until this, the guest's file is as it was. */
static int end_file(struct exchange *exchange)
{
	struct upload *upload = exchange->state;
	json_auto_t *entry = NULL;
	struct err err;

	frame_put(&upload->stream.out, AGENT_END, (struct slice){0});

	int rc = file_call_result(exchange, &upload->stream, &entry, &err);

	agent_stream_close(&upload->stream);
	if (rc)
		return refuse_file_call(exchange, rc, &err);
	buf_printf(&upload->written, "%c", upload->written.len ? ',' : '[');
	append_json(&upload->written,
		    json_pack("{s:O, s:s, s:O, s:O*}", "name", json_object_get(entry, "name"),
			      "type", "file", "path", json_object_get(entry, "path"), "metadata",
			      json_object_get(entry, "metadata")));
	return 0;
}

/* Undoes the escapes of browsers, and the doubled backslash of other clients. */
static void unescape_name(struct buf *out, const char *name)
{
	static const char *const escapes[][2] = {
		{"%22", "\""}, {"%0A", "\n"}, {"%0D", "\r"}, {"\\\\", "\\"}};

	while (*name) {
		size_t i = 0;

		while (i < ARRAY_LEN(escapes) &&
		       strncmp(name, escapes[i][0], strlen(escapes[i][0])) != 0)
			i++;
		buf_append(out, i < ARRAY_LEN(escapes) ? escapes[i][1] : name, 1);
		name += i < ARRAY_LEN(escapes) ? strlen(escapes[i][0]) : 1;
	}
	buf_append(out, "", 1);
}

/* The parser marks no part's start. It may open one with no bytes, and then go on at offset 0. */
static int take_part_start(struct exchange *exchange, const char *filename, bool has_bytes)
{
	struct upload *upload = exchange->state;
	bool is_open = upload->stream.fd >= 0;
	SCOPED_BUF name = {0};

	unescape_name(&name, filename);
	if (name.failed)
		return -ENOMEM;
	if (is_open && has_bytes && !upload->has_content &&
	    !strcmp((char *)name.data, (char *)upload->name.data))
		return 0;
	if (is_open && *upload->path)
		return refuse(exchange, 400, "with a path in the query, a form may have one file");

	struct buf old = upload->name;

	upload->name = name;
	name = old;
	return (is_open ? end_file(exchange) : 0)
		       ?: begin_file(exchange,
				     *upload->path ? upload->path : (char *)upload->name.data);
}

static enum MHD_Result take_part(void *context, enum MHD_ValueKind kind, const char *field,
				 const char *filename, const char *type, const char *encoding,
				 const char *data, uint64_t offset, size_t len)
{
	struct exchange *exchange = context;
	struct upload *upload = exchange->state;
	bool is_file = field && !strcmp(field, "file");
	int rc = 0;

	(void)kind;
	(void)type;
	/* A web page's form has its buttons too. */
	if (!is_file && !filename)
		return MHD_YES;
	if (!is_file)
		rc = refuse(exchange, 400, "the parts of the form must be named `file`");
	else if (encoding && strcasecmp(encoding, "binary") != 0 && !strcasestr(encoding, "bit"))
		rc = refuse(exchange, 400, "a part cannot have a Content-Transfer-Encoding");
	else if (!offset)
		rc = take_part_start(exchange, filename ?: "", len);
	upload->form_rc = rc ?: add_content(exchange, (struct slice){(const uint8_t *)data, len});
	return upload->form_rc ? MHD_NO : MHD_YES;
}

static int refuse_form(struct exchange *exchange)
{
	return refuse(exchange, 400, "the body is not a whole " FORM_TYPE " with a part `file`");
}

static int take_plain(struct exchange *exchange, struct slice piece)
{
	struct upload *upload = exchange->state;

	if (!upload->form)
		return add_content(exchange, piece);
	if (MHD_post_process(upload->form, (const char *)piece.data, piece.len) == MHD_YES)
		return 0;
	return upload->form_rc ?: refuse_form(exchange);
}

static int take_gzip(struct exchange *exchange, struct slice piece)
{
	struct upload *upload = exchange->state;
	z_stream *gzip = &upload->gzip;
	uint8_t plain[BUFFER_BYTES];
	int rc;

	gzip->next_in = piece.data;
	gzip->avail_in = (uInt)piece.len;
	do {
		/* Several members may follow one another. */
		if (upload->gzip_is_whole)
			inflateReset(gzip);
		gzip->next_out = plain;
		gzip->avail_out = sizeof(plain);
		rc = inflate(gzip, Z_NO_FLUSH);
		if (rc != Z_OK && rc != Z_STREAM_END && rc != Z_BUF_ERROR)
			return refuse(exchange, 400, "the body is not valid gzip");
		upload->gzip_is_whole = rc == Z_STREAM_END;
		rc = take_plain(exchange, (struct slice){plain, sizeof(plain) - gzip->avail_out});
	} while (!rc && (gzip->avail_in || (!gzip->avail_out && !upload->gzip_is_whole)));
	return rc;
}

int upload_receive(struct exchange *exchange, struct slice piece)
{
	const struct upload *upload = exchange->state;

	return upload->is_gzip ? take_gzip(exchange, piece) : take_plain(exchange, piece);
}

static int take_metadata(void *context, const char *header, const char *value)
{
	struct upload *upload = context;
	struct buf *out = &upload->attributes;

	if (strncasecmp(header, METADATA_HEADER, strlen(METADATA_HEADER)) != 0)
		return 0;

	const char *key = header + strlen(METADATA_HEADER);
	size_t begun = put_begin(out, TAG_ATTRIBUTE);

	upload->metadata_bytes += strlen("user." METADATA_PREFIX) + strlen(key) + strlen(value);
	if (!*key || strchr(key, '=') || upload->metadata_bytes > MAX_METADATA_BYTES)
		return -EINVAL;
	buf_printf(out, METADATA_PREFIX);
	for (; *key; key++)
		buf_printf(out, "%c", tolower((unsigned char)*key));
	buf_append(out, "=", 1);
	buf_append(out, value, strlen(value) + 1);
	put_end(out, begun);
	return 0;
}

int upload_begin(struct exchange *exchange, const char *path, const char *user)
{
	const char *encoding = exchange_header(exchange, MHD_HTTP_HEADER_CONTENT_ENCODING);
	const char *type = exchange_header(exchange, MHD_HTTP_HEADER_CONTENT_TYPE);
	struct upload *upload = malloc(sizeof(*upload));

	if (!upload)
		return -ENOMEM;
	*upload = (struct upload){.path = path, .user = user, .stream.fd = -1};
	exchange->state = upload;
	exchange->release = release_upload;
	if (exchange_each_header(exchange, take_metadata, upload))
		return refuse(exchange, 400,
			      "metadata needs keys, and may have at most %d bytes in all",
			      MAX_METADATA_BYTES);
	upload->is_gzip = encoding && !strcasecmp(encoding, "gzip");
	if (encoding && !upload->is_gzip && strcasecmp(encoding, "identity") != 0)
		return refuse(exchange, 400, "the only Content-Encoding that is served is gzip");
	if (upload->attributes.failed ||
	    (upload->is_gzip && inflateInit2(&upload->gzip, GZIP_WINDOW) != Z_OK))
		return -ENOMEM;
	if (!type || strncasecmp(type, FORM_TYPE, strlen(FORM_TYPE)) != 0)
		return begin_file(exchange, path);
	upload->form =
		MHD_create_post_processor(exchange->connection, BUFFER_BYTES, take_part, exchange);
	return upload->form ? 0 : refuse_form(exchange);
}

int upload_finish(struct exchange *exchange)
{
	struct upload *upload = exchange->state;
	bool form_is_whole = MHD_destroy_post_processor(upload->form) == MHD_YES;

	upload->form = NULL;
	if (upload->is_gzip && !upload->gzip_is_whole)
		return refuse(exchange, 400, "the body's gzip is cut short");
	if (!form_is_whole || upload->stream.fd < 0)
		return refuse_form(exchange);

	int rc = end_file(exchange);

	buf_printf(&upload->written, "]");
	if (rc || upload->written.failed)
		return rc ?: -ENOMEM;
	return reply_bytes(exchange, 200, "application/json", buf_slice(&upload->written));
}
