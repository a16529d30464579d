/*
 * Filters a stream of HTTP/1 requests. Responses are only watched: to learn whether a websocket
 * was agreed, and when a refusal would not land in the middle of one.
 */
#pragma once

#include <http_parser.h>

#include "tools/gateway/inspect.h"
#include "tools/gateway/secrets_use.h"

enum request_part {
	PART_HEAD,
	PART_DATA,
	PART_CHUNK_SIZE,
	PART_CHUNK_END,
	PART_TRAILERS,
};

struct http_filter {
	inspect_admit_fn *admit;
	void *context;
	struct secret_scope *scope; /* only inside TLS that was ended here */

	http_parser requests;
	enum request_part part;
	bool head_ended, request_ended;
	uint64_t data_left;
	struct buf held;   /* parsed, and not yet judged */
	size_t line_start; /* in `held` */
	struct buf unread; /* what came after that, while the filter waited or had stopped */

	http_parser responses;
	unsigned unanswered;
	uint64_t bodiless; /* a bit for each of those, oldest lowest: whether it is HEAD */
	bool lost_track, awaits_websocket, is_raw, guest_ended;

	enum inspect_result verdict;
	bool is_doomed;
	enum http_status status;
	struct err why;
};

void http_init(struct http_filter *filter, inspect_admit_fn *admit, void *context);
void http_free(struct http_filter *filter);

/* Empty `bytes` are the end. Either may add to `to_server`, which grows as a wiped buffer. */
void http_from_guest(struct http_filter *filter, struct slice bytes, struct buf *to_server);
void http_watch_server(struct http_filter *filter, struct slice bytes, struct buf *to_server);

/* A refusal shows only once the requests before it have had their answers. */
enum inspect_result http_result(const struct http_filter *filter);
bool http_must_wait(const struct http_filter *filter);
bool http_is_incomplete(const struct http_filter *filter);
bool http_is_done_with_server(const struct http_filter *filter);

/* The server cannot be used. The guest is told so when it asks, since only then does it listen. */
void http_doom(struct http_filter *filter, const struct err *why);
void http_release(struct http_filter *filter, struct buf *to_server);
/* Appends nothing if the guest might take it for part of another answer, or speaks no HTTP. */
void http_write_refusal(const struct http_filter *filter, struct buf *to_guest);
