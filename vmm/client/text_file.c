#include "vmm/client/text_file.h"

#include <ctype.h>

#define UTF8_BOM "\xef\xbb\xbf"
#define UTF8_NO_BREAK_SPACE "\xc2\xa0"
#define NO_BREAK_SPACE 0xa0
#define SUBSTITUTE 0x1a

static bool has_at(struct slice text, size_t at, const char *bytes)
{
	return range_fits(at, strlen(bytes), text.len) &&
	       !memcmp(text.data + at, bytes, strlen(bytes));
}

static size_t narrow_utf16(uint8_t *data, size_t len)
{
	size_t high = data[0] == 0xff, out = 0;

	for (size_t at = 2; at + 1 < len; at += 2) {
		unsigned unit = (unsigned)data[at + high] << 8 | data[at + !high];

		data[out++] = unit < 0x80              ? (uint8_t)unit
			      : unit == NO_BREAK_SPACE ? ' '
						       : SUBSTITUTE;
	}
	if (len % 2)
		data[out++] = SUBSTITUTE;
	return out;
}

struct slice text_file_decode(struct buf *bytes)
{
	struct slice text = buf_slice(bytes);
	size_t out = 0;

	if (has_at(text, 0, "\xff\xfe") || has_at(text, 0, "\xfe\xff"))
		text.len = narrow_utf16(bytes->data, bytes->len);
	for (size_t at = 0; at < text.len; at++) {
		/* Files that were joined have a BOM at the start of each. */
		if ((!out || bytes->data[out - 1] == '\n') && has_at(text, at, UTF8_BOM))
			at += strlen(UTF8_BOM) - 1;
		else if (!has_at(text, at, "\r\n"))
			bytes->data[out++] = text.data[at] == '\r' ? '\n' : text.data[at];
	}
	bytes->len = out;
	return buf_slice(bytes);
}

bool text_next_line(struct slice *rest, struct slice *line)
{
	if (!rest->len)
		return false;

	const uint8_t *end = memchr(rest->data, '\n', rest->len);

	*line = (struct slice){rest->data, end ? (size_t)(end - rest->data) : rest->len};
	rest->data += line->len + (end != NULL);
	rest->len -= line->len + (end != NULL);
	return true;
}

struct slice text_trim(struct slice text)
{
	while (text.len && (isspace(text.data[0]) || has_at(text, 0, UTF8_NO_BREAK_SPACE))) {
		size_t step = isspace(text.data[0]) ? 1 : 2;

		text = (struct slice){text.data + step, text.len - step};
	}
	while (text.len && (isspace(text.data[text.len - 1]) ||
			    has_at(text, text.len - 2, UTF8_NO_BREAK_SPACE)))
		text.len -= isspace(text.data[text.len - 1]) ? 1 : 2;
	return text;
}
