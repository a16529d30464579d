#include "vmm/base/text.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <strings.h>

#define SECONDS_PER_DAY 86400

size_t text_utf8_length(struct slice text)
{
	static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};

	if (!text.len || text.data[0] < 0x80)
		return text.len ? 1 : 0;

	uint8_t lead = text.data[0];
	size_t len = lead >= 0xf0 ? 4 : lead >= 0xe0 ? 3 : 2;
	uint32_t point = lead & (0xffU >> (len + 1));

	if (lead < 0xc0 || lead > 0xf4 || len > text.len)
		return 0;
	for (size_t i = 1; i < len; i++) {
		if ((text.data[i] & 0xc0) != 0x80)
			return 0;
		point = point << 6 | (text.data[i] & 0x3fU);
	}
	if (point < smallest[len] || point > 0x10ffff || (point >= 0xd800 && point <= 0xdfff))
		return 0;
	return len;
}

void text_escape(struct buf *out, struct slice text, enum text_layout layout)
{
	for (size_t at = 0; at < text.len;) {
		const uint8_t *c = text.data + at;
		size_t len = text_utf8_length((struct slice){c, text.len - at});
		bool c1_control = len == 2 && c[0] == 0xc2 && c[1] < 0xa0;
		bool control = c[0] < 0x20 || c[0] == 0x7f || c1_control;

		if (layout == TEXT_LINES && c[0] == '\r' && at + 1 < text.len && c[1] == '\n') {
			at++;
		} else if (len &&
			   (!control || (layout == TEXT_LINES && (*c == '\n' || *c == '\t')))) {
			buf_append(out, c, len);
			at += len;
		} else {
			buf_printf(out, "\\x%02x", c[0]);
			at++;
		}
	}
}

struct unit {
	const char *name;
	uint64_t scale;
};

static const char *skip_spaces(const char *text)
{
	while (isspace((unsigned char)*text))
		text++;
	return text;
}

/* Reads one number and its unit, and moves *text past them. */
static int read_quantity(const char **text, const struct unit *units, uint64_t *value)
{
	const char *at = skip_spaces(*text);
	unsigned __int128 digits = 0;
	uint64_t divisor = 1;
	int count = 0;

	for (bool fraction = false; isdigit((unsigned char)*at) || (*at == '.' && !fraction);
	     at++) {
		if (*at == '.') {
			fraction = true;
			continue;
		}
		digits = digits * 10 + (unsigned)(*at - '0');
		divisor *= fraction ? 10 : 1;
		if (++count > 18)
			return -EINVAL;
	}
	at = skip_spaces(at);

	size_t len = 0;

	while (isalpha((unsigned char)at[len]))
		len++;
	while (units->name &&
	       (strlen(units->name) != len || strncasecmp(units->name, at, len) != 0))
		units++;
	if (!count || !units->name)
		return -EINVAL;
	/* Rounded up, so that a tiny timeout never turns into "no timeout". */
	digits = (digits * units->scale + divisor - 1) / divisor;
	if (digits > UINT64_MAX / 4)
		return -EINVAL;
	*value = (uint64_t)digits;
	*text = skip_spaces(at + len);
	return 0;
}

int parse_count(const char *text, uint64_t *count)
{
	static const struct unit none[] = {{"", 1}, {NULL, 0}};

	return strchr(text, '.') || read_quantity(&text, none, count) || *text ? -EINVAL : 0;
}

int parse_thousandths(const char *text, uint64_t *thousandths)
{
	static const struct unit one[] = {{"", 1000}, {NULL, 0}};

	return read_quantity(&text, one, thousandths) || *text ? -EINVAL : 0;
}

int parse_size(const char *text, uint64_t *bytes)
{
	static const struct unit units[] = {
		{"", 1},      {"b", 1},         {"k", KIB},        {"kb", KIB},        {"kib", KIB},
		{"m", MIB},   {"mb", MIB},      {"mib", MIB},      {"g", GIB},         {"gb", GIB},
		{"gib", GIB}, {"t", GIB * KIB}, {"tb", GIB * KIB}, {"tib", GIB * KIB}, {NULL, 0},
	};

	return read_quantity(&text, units, bytes) || *text ? -EINVAL : 0;
}

/* `end` is just past a quantity and its spaces. */
static bool ends_with_unit(const char *end)
{
	while (isspace((unsigned char)end[-1]))
		end--;
	return isalpha((unsigned char)end[-1]);
}

int parse_duration(const char *text, uint64_t *ms)
{
	static const struct unit units[] = {
		{"", 1000},     {"ms", 1},      {"s", 1000},     {"m", 60000},
		{"min", 60000}, {"h", 3600000}, {"d", 86400000}, {NULL, 0},
	};

	*ms = 0;
	do {
		uint64_t part;

		if (read_quantity(&text, units, &part) || part > LONGEST_DURATION_MS - *ms)
			return -EINVAL;
		*ms += part;
	} while (*text && ends_with_unit(text));
	return *text ? -EINVAL : 0;
}

struct short_text format_size(uint64_t bytes)
{
	static const char *const names[] = {"B", "KiB", "MiB", "GiB", "TiB"};
	struct short_text out;
	uint64_t scale = 1;
	size_t unit = 0;

	for (; unit + 1 < ARRAY_LEN(names) && bytes / scale >= KIB; unit++)
		scale *= KIB;
	snprintf(out.text, sizeof(out.text), "%.*f %s", bytes % scale ? 1 : 0,
		 (double)bytes / (double)scale, names[unit]);
	return out;
}

struct short_text format_duration(uint64_t ms)
{
	static const struct unit units[] = {
		{"d", 86400000}, {"h", 3600000}, {"m", 60000}, {"s", 1000}, {"ms", 1},
	};
	const struct unit *unit = units;
	struct short_text out;

	while (unit->scale > 1 && ms % unit->scale && ms < 2 * unit->scale)
		unit++;
	snprintf(out.text, sizeof(out.text), "%" PRIu64 "%s", ms / unit->scale,
		 ms ? unit->name : "s");
	return out;
}

int text_copy(char *to, size_t capacity, const char *from)
{
	size_t len = strlen(from);

	if (len >= capacity) {
		to[0] = '\0';
		return -ENAMETOOLONG;
	}
	memcpy(to, from, len + 1);
	return 0;
}

static unsigned days_in_month(unsigned year, unsigned month)
{
	static const uint8_t days[] = {31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31};

	return days[month] + (month == 1 && year % 4 == 0 && (year % 100 || year % 400 == 0));
}

/* Without gmtime, which reads the time zone's file even though it has no use for it. */
struct short_text format_time(uint64_t realtime_ns)
{
	unsigned seconds = realtime_ns / NS_PER_S % SECONDS_PER_DAY;
	unsigned day = (unsigned)(realtime_ns / NS_PER_S / SECONDS_PER_DAY), month = 0, year = 1970;
	struct short_text out;

	for (unsigned days; day >= (days = 337 + days_in_month(year, 1)); year++)
		day -= days;
	for (; day >= days_in_month(year, month); month++)
		day -= days_in_month(year, month);
	snprintf(out.text, sizeof(out.text), "%u-%02u-%02uT%02u:%02u:%02u.%03uZ", (uint16_t)year,
		 (uint8_t)(month + 1), (uint8_t)(day + 1), seconds / 3600, seconds / 60 % 60,
		 seconds % 60, (unsigned)(realtime_ns % NS_PER_S / NS_PER_MS));
	return out;
}
