/*
 * The parser is given a line at a time, and nothing is passed on until its line has been checked
 * for what the parser lets by and a server might read otherwise: bare CR or LF, and folding.
 */
#include "tools/gateway/http.h"

#include <ctype.h>

#include "tools/gateway/http_head.h"
#include "tools/gateway/tls_util.h"

#define MAX_UNANSWERED 64 /* the bits of `bodiless` */
#define CRLF_BYTES 2

static void begin_request(struct http_filter *filter)
{
	http_parser_init(&filter->requests, HTTP_REQUEST);
	filter->part = PART_HEAD;
	filter->head_ended = filter->request_ended = false;
	filter->line_start = 0;
	buf_free(&filter->held);
}

void http_init(struct http_filter *filter, inspect_admit_fn *admit, void *context)
{
	*filter = (struct http_filter){.admit = admit, .context = context};
	filter->requests.data = filter->responses.data = filter;
	http_parser_init(&filter->responses, HTTP_RESPONSE);
	begin_request(filter);
}

void http_free(struct http_filter *filter)
{
	buf_free(&filter->held);
	buf_free(&filter->unread);
}

static void stop(struct http_filter *filter, enum inspect_result verdict, enum http_status status)
{
	filter->verdict = verdict;
	filter->status = status;
}

/* Inside TLS the caller has no choice to make, because such bytes cannot be released. */
static void reject(struct http_filter *filter, const char *fault)
{
	if (filter->is_doomed) {
		stop(filter, INSPECT_FAILED, HTTP_STATUS_BAD_GATEWAY);
		return;
	}
	err_format(&filter->why, 0, "the request %s", fault);
	stop(filter, filter->scope ? INSPECT_FAILED : INSPECT_UNNAMED, HTTP_STATUS_FORBIDDEN);
}

static int on_request_head(http_parser *parser)
{
	((struct http_filter *)parser->data)->head_ended = true;
	return 0;
}

static int on_request_end(http_parser *parser)
{
	((struct http_filter *)parser->data)->request_ended = true;
	return 0;
}

static bool parse_request(struct http_filter *filter, struct slice bytes)
{
	static const http_parser_settings callbacks = {.on_headers_complete = on_request_head,
						       .on_message_complete = on_request_end};

	return http_parser_execute(&filter->requests, &callbacks, (const char *)bytes.data,
				   bytes.len) == bytes.len &&
	       !filter->requests.http_errno;
}

static bool admit_host(struct http_filter *filter, const char *host)
{
	if (filter->scope && strcmp(host, filter->scope->host.text) != 0) {
		err_format(&filter->why, 0, "the request is for %s, on a TLS connection to %s",
			   host, filter->scope->host.text);
		stop(filter, INSPECT_FAILED, HTTP_STATUS_FORBIDDEN);
	} else if (!filter->admit(filter->context, host)) {
		err_format(&filter->why, 0, "denied %s", host);
		stop(filter, INSPECT_REFUSED, HTTP_STATUS_FORBIDDEN);
	}
	return filter->verdict == INSPECT_GOING;
}

static void send_head(struct http_filter *filter, struct head *head, struct buf *to_server)
{
	SCOPED_WIPED_BUF text = {0};

	/* Its answer could not be told from any other. */
	if (filter->lost_track)
		head->asks_for_websocket = false;

	int swapped = head_write(head, filter->scope, &text, &filter->why);

	if (swapped < 0) {
		stop(filter, INSPECT_FAILED,
		     swapped == -E2BIG ? HTTP_STATUS_REQUEST_HEADER_FIELDS_TOO_LARGE
				       : HTTP_STATUS_BAD_GATEWAY);
		return;
	}
	wiped_append(to_server, text.data, text.len);
	if (filter->scope)
		filter->scope->used += swapped;
	if (!filter->lost_track)
		filter->bodiless |= (uint64_t)(head->method == HTTP_HEAD) << filter->unanswered++;
	filter->awaits_websocket = head->asks_for_websocket;
}

static void advance(struct http_filter *filter, enum request_part part)
{
	filter->held.len = filter->line_start = 0;
	filter->part = part;
	if (part == PART_DATA)
		filter->data_left = filter->requests.content_length;
	if (filter->request_ended)
		begin_request(filter);
}

static void end_head(struct http_filter *filter, struct buf *to_server)
{
	struct head head;
	const char *fault = head_parse(&head, buf_slice(&filter->held));

	if (fault || filter->is_doomed)
		reject(filter, fault ? fault : "");
	else if (admit_host(filter, head.host.text))
		send_head(filter, &head, to_server);
	head_free(&head);
	if (filter->verdict == INSPECT_GOING)
		advance(filter, filter->requests.flags & F_CHUNKED ? PART_CHUNK_SIZE : PART_DATA);
}

static void pass_held(struct http_filter *filter, enum request_part next, struct buf *to_server)
{
	wiped_append(to_server, filter->held.data, filter->held.len);
	advance(filter, next);
}

static bool line_is_clean(struct slice line)
{
	if (line.len < CRLF_BYTES || line.data[line.len - CRLF_BYTES] != '\r' ||
	    isblank(line.data[0]))
		return false;
	for (size_t i = 0; i < line.len - CRLF_BYTES; i++)
		if (iscntrl(line.data[i]) && line.data[i] != '\t')
			return false;
	return true;
}

static void end_head_line(struct http_filter *filter, struct slice line, struct buf *to_server)
{
	if (filter->held.len == CRLF_BYTES)
		begin_request(filter); /* some clients send a blank line after a body */
	else if (line.len == filter->held.len && filter->requests.http_major != 1)
		reject(filter, "is not HTTP/1");
	else if (filter->head_ended)
		end_head(filter, to_server);
}

static void end_body_line(struct http_filter *filter, struct slice line, struct buf *to_server)
{
	if (filter->part == PART_TRAILERS) {
		if (!trailer_is_harmless(line))
			reject(filter, "has a trailer that belongs in its head");
		else if (filter->request_ended)
			pass_held(filter, PART_HEAD, to_server);
		return;
	}

	uint8_t after_digits = line.data[strspn((const char *)line.data, "0123456789abcdefABCDEF")];

	if (filter->part == PART_CHUNK_END ? line.len != CRLF_BYTES
					   : after_digits != '\r' && after_digits != ';')
		reject(filter, "has a malformed chunk");
	else if (filter->part == PART_CHUNK_END)
		pass_held(filter, PART_CHUNK_SIZE, to_server);
	else if (filter->requests.content_length)
		pass_held(filter, PART_DATA, to_server);
	else
		filter->part = PART_TRAILERS; /* the last chunk is held with them */
}

/* This and the next return how many bytes they took. */
static size_t take_line(struct http_filter *filter, struct slice bytes, struct buf *to_server)
{
	bytes.len = min_u64(bytes.len, HEAD_MAX_BYTES - filter->held.len);

	const uint8_t *end = memchr(bytes.data, '\n', bytes.len);

	if (end)
		bytes.len = end + 1 - bytes.data;
	buf_append(&filter->held, bytes.data, bytes.len);
	if (filter->held.failed) {
		err_format(&filter->why, ENOMEM, "cannot hold a request");
		stop(filter, INSPECT_FAILED, HTTP_STATUS_BAD_GATEWAY);
		return bytes.len;
	}

	struct slice line = {filter->held.data + filter->line_start,
			     filter->held.len - filter->line_start};

	if ((end && !line_is_clean(line)) || !parse_request(filter, bytes)) {
		reject(filter, "is malformed, or is not HTTP/1");
	} else if (end) {
		filter->line_start = filter->held.len;
		(filter->part == PART_HEAD ? end_head_line : end_body_line)(filter, line,
									    to_server);
	}
	if (filter->verdict == INSPECT_GOING && filter->held.len == HEAD_MAX_BYTES)
		reject(filter, "has more than 64 KiB of headers");
	return bytes.len;
}

static size_t take_data(struct http_filter *filter, struct slice bytes, struct buf *to_server)
{
	bytes.len = min_u64(bytes.len, filter->data_left);
	if (!bytes.len || !parse_request(filter, bytes)) {
		reject(filter, "has a malformed body");
		return 0;
	}
	wiped_append(to_server, bytes.data, bytes.len);
	filter->data_left -= bytes.len;
	if (!filter->data_left)
		advance(filter, PART_CHUNK_END);
	return bytes.len;
}

bool http_must_wait(const struct http_filter *filter)
{
	return filter->verdict != INSPECT_GOING || filter->awaits_websocket ||
	       (filter->part == PART_HEAD && filter->unanswered == MAX_UNANSWERED);
}

static size_t take(struct http_filter *filter, struct slice bytes, struct buf *to_server)
{
	size_t taken = 0;

	if (filter->is_raw) {
		wiped_append(to_server, bytes.data, bytes.len);
		return bytes.len;
	}
	while (taken < bytes.len && !http_must_wait(filter)) {
		struct slice rest = {bytes.data + taken, bytes.len - taken};

		taken += (filter->part == PART_DATA ? take_data : take_line)(filter, rest,
									     to_server);
	}
	return taken;
}

static void resume(struct http_filter *filter, struct buf *to_server)
{
	buf_consume(&filter->unread, take(filter, buf_slice(&filter->unread), to_server));
	if (filter->unread.failed) {
		err_format(&filter->why, ENOMEM, "cannot hold a request");
		stop(filter, INSPECT_FAILED, HTTP_STATUS_BAD_GATEWAY);
	}
	if (filter->guest_ended && !http_must_wait(filter) &&
	    (filter->held.len || filter->is_doomed))
		reject(filter, "ends too soon");
}

void http_from_guest(struct http_filter *filter, struct slice bytes, struct buf *to_server)
{
	size_t taken = filter->unread.len ? 0 : take(filter, bytes, to_server);

	if (taken < bytes.len)
		buf_append(&filter->unread, bytes.data + taken, bytes.len - taken);
	filter->guest_ended |= !bytes.len;
	resume(filter, to_server);
}

static int on_response_begin(http_parser *parser)
{
	return !((struct http_filter *)parser->data)->unanswered;
}

/* 1 tells the parser that no body follows, whatever the headers say. */
static int on_response_head(http_parser *parser)
{
	const struct http_filter *filter = parser->data;

	return (filter->bodiless & 1) || parser->status_code < HTTP_STATUS_OK ||
	       parser->status_code == HTTP_STATUS_NO_CONTENT ||
	       parser->status_code == HTTP_STATUS_NOT_MODIFIED;
}

static int on_response_end(http_parser *parser)
{
	struct http_filter *filter = parser->data;

	/* No request follows one for a websocket, so this answers it if it is the only one left. */
	if (parser->status_code == HTTP_STATUS_SWITCHING_PROTOCOLS) {
		filter->is_raw = filter->awaits_websocket && filter->unanswered == 1;
		return -1;
	}
	if (parser->status_code >= HTTP_STATUS_OK) {
		filter->bodiless >>= 1;
		if (!--filter->unanswered)
			filter->awaits_websocket = false;
	}
	return 0;
}

static void lose_track(struct http_filter *filter)
{
	filter->lost_track = true;
	filter->awaits_websocket = false;
	filter->unanswered = 0;
}

void http_watch_server(struct http_filter *filter, struct slice bytes, struct buf *to_server)
{
	static const http_parser_settings callbacks = {.on_message_begin = on_response_begin,
						       .on_headers_complete = on_response_head,
						       .on_message_complete = on_response_end};

	if (filter->lost_track)
		return;
	if (!bytes.len ||
	    http_parser_execute(&filter->responses, &callbacks, (const char *)bytes.data,
				bytes.len) != bytes.len ||
	    filter->responses.http_errno)
		lose_track(filter);
	resume(filter, to_server);
}

enum inspect_result http_result(const struct http_filter *filter)
{
	if (filter->verdict != INSPECT_UNNAMED && filter->part == PART_HEAD && filter->unanswered)
		return INSPECT_GOING;
	return filter->verdict;
}

bool http_is_incomplete(const struct http_filter *filter)
{
	return filter->part == PART_HEAD && filter->held.len && !http_must_wait(filter);
}

bool http_is_done_with_server(const struct http_filter *filter)
{
	return filter->guest_ended && !filter->held.len && !filter->unread.len;
}

void http_doom(struct http_filter *filter, const struct err *why)
{
	filter->is_doomed = true;
	filter->why = *why;
}

void http_release(struct http_filter *filter, struct buf *to_server)
{
	buf_append(to_server, filter->held.data, filter->held.len);
	buf_append(to_server, filter->unread.data, filter->unread.len);
	http_free(filter);
}

void http_write_refusal(const struct http_filter *filter, struct buf *to_guest)
{
	bool has_reason = filter->verdict != INSPECT_GOING;
	enum http_status status = has_reason ? filter->status : HTTP_STATUS_FORBIDDEN;
	const char *why = has_reason ? filter->why.text : "the request was denied";
	bool speaks_http = filter->scope || filter->requests.http_major == 1;

	if (!speaks_http || filter->lost_track || filter->unanswered)
		return;
	buf_printf(to_guest,
		   "HTTP/1.1 %d %s\r\nContent-Type: text/plain\r\nContent-Length: %zu\r\n"
		   "Connection: close\r\n\r\nvmm: %s\n",
		   status, http_status_str(status), strlen("vmm: \n") + strlen(why), why);
}
