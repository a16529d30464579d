/* /files, with an access token or a signed URL. */
#include <ctype.h>

#include "guest/entry.h"
#include "tools/serve/file_call.h"
#include "tools/serve/hosted.h"
#include "tools/serve/router.h"
#include "tools/serve/signature.h"
#include "tools/serve/upload.h"
#include "vmm/base/text.h"

static const char *query_text(struct exchange *exchange, const char *name)
{
	return exchange_query(exchange, name) ?: "";
}

static int admit(struct exchange *exchange)
{
	int rc = signature_is_shown(exchange) ? signature_authorize(exchange)
		 : exchange->sandbox_id[0]
			 ? hosted_authorize(exchange, NEEDS_ACCESS_TOKEN)
			 : refuse(exchange, 401, "the URL has no signature, and names no sandbox");

	exchange->is_trusted = !rc;
	return rc;
}

/* A signed URL is its own credential, and is made to be handed to a web page. */
static int allow_pages(struct exchange *exchange, int rc)
{
	if (signature_is_shown(exchange))
		reply_header(exchange, "Access-Control-Allow-Origin", "*");
	return rc;
}

static int convert_content(struct file_relay *relay, const struct frame *frame, struct buf *out,
			   struct err *err)
{
	(void)relay;
	if (frame->type == FRAME_OK)
		return 0;
	if (frame->type != AGENT_DATA || !frame->payload.len)
		return agent_stream_garbled(err);
	buf_append(out, frame->payload.data, frame->payload.len);
	return 1;
}

/* These are a guest's bytes on the API's origin, so no browser may show or run them. */
static int mark_as_attachment(struct exchange *exchange, const char *path)
{
	const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
	SCOPED_BUF disposition = {0};

	buf_printf(&disposition, "attachment; filename*=UTF-8''");
	for (const uint8_t *at = (const uint8_t *)name; *at; at++)
		buf_printf(&disposition, isalnum(*at) || strchr("-._", *at) ? "%c" : "%%%02X", *at);
	return !disposition.failed &&
			       reply_header(exchange, "Content-Disposition",
					    (char *)disposition.data) &&
			       reply_header(exchange, "X-Content-Type-Options", "nosniff") &&
			       reply_header(exchange, "Cache-Control", "no-store")
		       ? 0
		       : -ENOMEM;
}

static int send_file(struct exchange *exchange)
{
	struct file_call call = {.type = AGENT_READ, .path = query_text(exchange, "path")};
	struct agent_entry file;
	struct frame frame;
	struct err err;

	if (text_copy(call.user, sizeof(call.user), query_text(exchange, "username")))
		return refuse(exchange, 401, "username names no possible user");

	struct file_relay *relay = file_relay_start(exchange, &call);

	if (!relay)
		return -ECANCELED;

	int rc = file_call_expect(exchange, &relay->stream, AGENT_ENTRY, &frame, &err);

	if (!rc && !agent_entry_get(frame.payload, &file))
		rc = agent_stream_garbled(&err);
	if (rc)
		return refuse_file_call(exchange, rc, &err);
	relay->convert = convert_content;
	return file_relay_reply(exchange, "application/octet-stream", file.size)
		       ?: mark_as_attachment(exchange, call.path);
}

static int download(struct exchange *exchange)
{
	return allow_pages(exchange, send_file(exchange));
}

static int begin_upload(struct exchange *exchange)
{
	return admit(exchange)
		       ?: upload_begin(exchange, query_text(exchange, "path"),
				       query_text(exchange, "username"));
}

static int finish_upload(struct exchange *exchange)
{
	return allow_pages(exchange, upload_finish(exchange));
}

const struct route transfer_routes[] = {
	{"GET", "/files", .handle = download, .credential = NEEDS_NOTHING, .begin = admit},
	{"POST", "/files", .handle = finish_upload, .credential = NEEDS_NOTHING,
	 .begin = begin_upload, .receive = upload_receive},
	{0},
};
