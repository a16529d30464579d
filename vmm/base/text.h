/* Sizes and durations as people type them, and untrusted text made safe to print. */
#pragma once

#include "vmm/base/buf.h"

enum text_layout {
	TEXT_ONE_LINE,
	TEXT_LINES, /* keeps newlines and tabs, and reads CRLF as a newline */
};

/* Appends `text` with control characters and invalid UTF-8 spelled as \xNN. */
void text_escape(struct buf *out, struct slice text, enum text_layout layout);

/* The length of the valid UTF-8 character that starts `text`, or 0. */
size_t text_utf8_length(struct slice text);

/* The parsers ignore letter case and surrounding spaces, and return 0 or -EINVAL. */
MUST_CHECK int parse_count(const char *text, uint64_t *count);
/* 512M, 1.5G, 2GiB, 64kb: always powers of 1024. A bare number is bytes. */
MUST_CHECK int parse_size(const char *text, uint64_t *bytes);
/* 0.5 gives 500. */
MUST_CHECK int parse_thousandths(const char *text, uint64_t *thousandths);
/* A century, which still fits in nanoseconds. */
#define LONGEST_DURATION_MS (36525ULL * 86400000)
/* 500ms, 30s, 1.5m, 1h30m, 2d. A bare number is seconds. */
MUST_CHECK int parse_duration(const char *text, uint64_t *ms);

struct short_text {
	char text[32];
};

struct short_text format_size(uint64_t bytes);
struct short_text format_duration(uint64_t ms);
/* RFC 3339, in UTC, to the millisecond. */
struct short_text format_time(uint64_t realtime_ns);

/* Copies `from` whole, or returns -ENAMETOOLONG and leaves `to` empty. */
int text_copy(char *to, size_t capacity, const char *from);
