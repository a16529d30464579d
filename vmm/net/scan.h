/* Taking text apart, for this folder's parsers. None of it depends on the locale. */
#pragma once

#include "vmm/base/buf.h"

static inline uint8_t scan_lower(uint8_t c)
{
	return c >= 'A' && c <= 'Z' ? (uint8_t)(c - 'A' + 'a') : c;
}

static inline bool scan_is_digit(uint8_t c)
{
	return c >= '0' && c <= '9';
}

static inline bool scan_is_word(uint8_t c)
{
	return scan_is_digit(c) || c == '_' || (scan_lower(c) >= 'a' && scan_lower(c) <= 'z');
}

static inline bool scan_is_printable(uint8_t c)
{
	return c >= ' ' && c <= '~';
}

static inline bool scan_is_space(uint8_t c)
{
	return c == ' ' || (c >= '\t' && c <= '\r');
}

static inline struct slice scan_from(struct slice text, size_t at)
{
	return (struct slice){text.data + at, text.len - at};
}

static inline struct slice scan_trim(struct slice text)
{
	while (text.len && scan_is_space(text.data[0]))
		text = scan_from(text, 1);
	while (text.len && scan_is_space(text.data[text.len - 1]))
		text.len--;
	return text;
}

static inline size_t scan_count(struct slice text, char c)
{
	size_t count = 0;

	for (size_t i = 0; i < text.len; i++)
		count += text.data[i] == (uint8_t)c;
	return count;
}

/* Takes `prefix` off `text` if it starts with it, in any letter case. */
static inline bool scan_skip(struct slice *text, const char *prefix)
{
	size_t len = strlen(prefix);

	for (size_t i = 0; i < len; i++) {
		if (i == text->len || scan_lower(text->data[i]) != (uint8_t)prefix[i])
			return false;
	}
	*text = scan_from(*text, len);
	return true;
}

/* Takes what comes before the first of `stops` off `text`, or else all of it. */
static inline struct slice scan_until(struct slice *text, const char *stops)
{
	struct slice taken = {text->data, 0};

	while (taken.len < text->len &&
	       !scan_count(slice_of_str(stops), (char)text->data[taken.len]))
		taken.len++;
	*text = scan_from(*text, taken.len);
	return taken;
}

/* A number up to 65535 with no leading zero, which some would read as octal; otherwise -1. */
static inline int scan_number(struct slice text)
{
	int value = 0;

	if (!text.len || text.len > 5 || (text.len > 1 && text.data[0] == '0'))
		return -1;
	for (size_t i = 0; i < text.len; i++) {
		if (!scan_is_digit(text.data[i]))
			return -1;
		value = value * 10 + (text.data[i] - '0');
	}
	return value > UINT16_MAX ? -1 : value;
}
