/* Judges a whole request head, and writes it out again. */
#pragma once

#include "tools/gateway/secrets_use.h"

#define HEAD_MAX_BYTES (64 * KIB)
#define SWAPPED_HEAD_MAX_BYTES (128 * KIB)

/* It borrows the text. */
struct head {
	struct slice text, target;
	struct buf headers;
	unsigned method;
	struct host_name host;
	bool asks_for_websocket;
};

/*
 * Every line of `text` is known to end in CRLF, and to hold no other control character but tabs.
 * Returns NULL, or what is wrong with it. The caller frees `head` either way.
 */
const char *head_parse(struct head *head, struct slice text);
void head_free(struct head *head);
/* Whether a line of trailers is well formed, and leaves the host and the framing alone. */
bool trailer_is_harmless(struct slice line);
/* Appends to a wiped buffer. Returns as secrets_swap does; with no `scope`, no value is put in. */
MUST_CHECK int head_write(const struct head *head, const struct secret_scope *scope,
			  struct buf *out, struct err *err);
