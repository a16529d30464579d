/* A growable byte buffer, and a borrowed view of bytes. */
#pragma once

#include "vmm/base/util.h"

struct slice {
	const uint8_t *data;
	size_t len;
};

/* Zero-initialise it. Running out of memory sets `failed`, so a writer checks once, at the end. */
struct buf {
	uint8_t *data;
	size_t len, capacity;
	bool failed;
};

/* Makes room for `len` more bytes and returns where they go, or NULL. Leaves buf->len alone. */
uint8_t *buf_reserve(struct buf *buf, size_t len);
void buf_append(struct buf *buf, const void *data, size_t len);
/* Keeps a NUL after the text, not counted in buf->len. */
void buf_printf(struct buf *buf, const char *format, ...) PRINTF_LIKE(2);
/* Drops the first `len` bytes. */
void buf_consume(struct buf *buf, size_t len);
void buf_free(struct buf *buf);

static inline struct slice buf_slice(const struct buf *buf)
{
	return (struct slice){buf->data, buf->len};
}

static inline struct slice slice_of_str(const char *text)
{
	return (struct slice){(const uint8_t *)text, strlen(text)};
}

static inline bool slices_equal(struct slice a, struct slice b)
{
	return a.len == b.len && (!a.len || !memcmp(a.data, b.data, a.len));
}

/* A struct buf that is freed when it goes out of scope. */
#define SCOPED_BUF __attribute__((cleanup(buf_free))) struct buf
