#include "vmm/base/buf.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

uint8_t *buf_reserve(struct buf *buf, size_t len)
{
	if (buf->failed || len > SIZE_MAX / 4) {
		buf->failed = true;
		return NULL;
	}
	if (!buf->data || len > buf->capacity - buf->len) {
		size_t capacity = max_u64(max_u64(buf->len + len, buf->capacity * 2), 256);
		uint8_t *data = realloc(buf->data, capacity);

		if (!data) {
			buf->failed = true;
			return NULL;
		}
		buf->data = data;
		buf->capacity = capacity;
	}
	return buf->data + buf->len;
}

void buf_append(struct buf *buf, const void *data, size_t len)
{
	uint8_t *end = len ? buf_reserve(buf, len) : NULL;

	if (end) {
		memcpy(end, data, len);
		buf->len += len;
	}
}

void buf_printf(struct buf *buf, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	size_t len = (size_t)vsnprintf(NULL, 0, format, args);
	va_end(args);

	char *end = (char *)buf_reserve(buf, len + 1);

	if (!end)
		return;
	va_start(args, format);
	vsnprintf(end, len + 1, format, args);
	va_end(args);
	buf->len += len;
}

void buf_consume(struct buf *buf, size_t len)
{
	buf->len -= len;
	if (buf->len && len)
		memmove(buf->data, buf->data + len, buf->len);
}

void buf_free(struct buf *buf)
{
	free(buf->data);
	*buf = (struct buf){0};
}
