#include "vmm/protocol/members.h"

#include "vmm/base/text.h"

#define REPLACEMENT_CHARACTER 0xfffd

static void separate(struct buf *out)
{
	if (out->len && out->data[out->len - 1] != '{' && out->data[out->len - 1] != '[')
		buf_append(out, ",", 1);
}

void member_raw(struct buf *out, const char *key, const char *json)
{
	size_t key_len = key ? strlen(key) : 0, json_len = strlen(json);

	separate(out);

	uint8_t *at = buf_reserve(out, key_len + json_len + 3);

	if (!at)
		return;
	if (key) {
		*at++ = '"';
		at = mempcpy(at, key, key_len);
		*at++ = '"';
		*at++ = ':';
	}
	out->len = (size_t)((uint8_t *)mempcpy(at, json, json_len) - out->data);
}

void member_close(struct buf *out, char bracket)
{
	buf_append(out, &bracket, 1);
}

static void put_code_unit(struct buf *out, uint32_t unit)
{
	char escape[] = {'\\', 'u', 0, 0, 0, 0};

	for (size_t i = sizeof(escape); i-- > 2; unit >>= 4)
		escape[i] = "0123456789ABCDEF"[unit & 15];
	buf_append(out, escape, sizeof(escape));
}

/* Escapes the character that starts `text`, and returns its length. */
static size_t put_escaped(struct buf *out, struct slice text)
{
	static const char letters[128] = {['"'] = '"',  ['\\'] = '\\', ['\b'] = 'b', ['\f'] = 'f',
					  ['\n'] = 'n', ['\r'] = 'r',  ['\t'] = 't'};
	size_t len = text_utf8_length(text);
	uint32_t code =
		!len ? REPLACEMENT_CHARACTER : text.data[0] & 0xffU >> (len > 1 ? len + 1 : 1);

	for (size_t i = 1; i < len; i++)
		code = code << 6 | (text.data[i] & 0x3f);
	if (code < sizeof(letters) && letters[code]) {
		buf_append(out, (const char[]){'\\', letters[code]}, 2);
	} else if (code <= 0xffff) {
		put_code_unit(out, code);
	} else {
		put_code_unit(out, 0xd800 | (code - 0x10000) >> 10);
		put_code_unit(out, 0xdc00 | (code & 0x3ff));
	}
	return len ? len : 1;
}

static bool is_plain(uint8_t byte)
{
	return byte >= ' ' && byte <= '~' && byte != '"' && byte != '\\';
}

void member_text(struct buf *out, const char *key, struct slice text)
{
	member_raw(out, key, "\"");
	while (text.len) {
		size_t len = 0;

		while (len < text.len && is_plain(text.data[len]))
			len++;
		if (len)
			buf_append(out, text.data, len);
		else
			len = put_escaped(out, text);
		text.data += len;
		text.len -= len;
	}
	member_close(out, '"');
}

void member_text_or_null(struct buf *out, const char *key, const char *text)
{
	if (text && *text)
		member_text(out, key, slice_of_str(text));
	else
		member_raw(out, key, "null");
}

void member_count(struct buf *out, const char *key, uint64_t count)
{
	char text[21], *digit = text + sizeof(text);

	count = min_u64(count, INT64_MAX);
	*--digit = '\0';
	do
		*--digit = (char)('0' + count % 10);
	while (count /= 10);
	member_raw(out, key, digit);
}

void member_count_or_null(struct buf *out, const char *key, uint64_t count)
{
	if (count)
		member_count(out, key, count);
	else
		member_raw(out, key, "null");
}

void member_flag(struct buf *out, const char *key, bool flag)
{
	member_raw(out, key, flag ? "true" : "false");
}

void member_time(struct buf *out, const char *key, uint64_t realtime_ns)
{
	member_text_or_null(out, key, realtime_ns ? format_time(realtime_ns).text : NULL);
}

static int append_chunk(const char *text, size_t len, void *out)
{
	buf_append(out, text, len);
	return 0;
}

void members_take(struct buf *out, json_t *object)
{
	if (json_object_size(object)) {
		separate(out);
		out->failed |= json_dump_callback(object, append_chunk, out,
						  JSON_STYLE | JSON_COMPACT | JSON_EMBED) != 0;
	}
	json_decref(object);
}
