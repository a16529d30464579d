#include "tools/remote/s3_xml.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

#include "vmm/base/text.h"

static bool skip_past(struct slice *xml, const char *text)
{
	const uint8_t *found = xml->len ? memmem(xml->data, xml->len, text, strlen(text)) : NULL;

	if (!found)
		return false;
	xml->len -= (size_t)(found - xml->data) + strlen(text);
	xml->data = found + strlen(text);
	return true;
}

/* Moves `xml` past the next element of this name. None of S3's holds another of its own name. */
static int take_element(struct slice *xml, const char *name, struct slice *content)
{
	char tag[64];

	snprintf(tag, sizeof(tag), "<%s", name);
	do {
		if (!skip_past(xml, tag))
			return -ENOENT;
	} while (xml->len && isalnum(xml->data[0]));
	if (!skip_past(xml, ">"))
		return -EBADMSG;
	*content = (struct slice){xml->data, 0};
	if (xml->data[-2] == '/')
		return 0;
	snprintf(tag, sizeof(tag), "</%s>", name);
	if (!skip_past(xml, tag))
		return -EBADMSG;
	content->len = (size_t)(xml->data - content->data) - strlen(tag);
	return 0;
}

/* What stands between & and ;, as a code point, or 0. */
static unsigned long entity_value(const char *name)
{
	static const char *const names[] = {"amp", "lt", "gt", "quot", "apos"};
	char *end;

	for (size_t i = 0; i < ARRAY_LEN(names); i++)
		if (!strcmp(name, names[i]))
			return (unsigned char)"&<>\"'"[i];
	if (name[0] != '#')
		return 0;

	bool is_hex = name[1] == 'x';
	unsigned long value = strtoul(name + 1 + is_hex, &end, is_hex ? 16 : 10);

	return *end || value > 0x10ffff ? 0 : value;
}

static void append_utf8(struct buf *out, unsigned long point)
{
	unsigned more = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000);
	uint8_t bytes[4] = {(uint8_t)((more ? 0xff80U >> more : 0) | point >> 6 * more)};

	for (unsigned i = 1; i <= more; i++)
		bytes[i] = 0x80 | (point >> 6 * (more - i) & 0x3f);
	buf_append(out, bytes, more + 1);
}

static int decode(struct slice content, char *text, size_t capacity)
{
	SCOPED_BUF out = {0};

	while (content.len && out.len < capacity) {
		const char *start = (const char *)content.data;
		char name[12];

		if (!*start || *start == '<')
			return -EBADMSG;
		content.data++, content.len--;
		if (*start != '&') {
			buf_append(&out, start, 1);
			continue;
		}
		if (!skip_past(&content, ";"))
			return -EBADMSG;

		size_t len = (size_t)((const char *)content.data - start) - 2;

		if (len >= sizeof(name))
			return -EBADMSG;
		snprintf(name, sizeof(name), "%.*s", (int)len, start + 1);
		if (!entity_value(name))
			return -EBADMSG;
		append_utf8(&out, entity_value(name));
	}
	buf_append(&out, "", 1);
	return out.failed || text_copy(text, capacity, (const char *)out.data) ? -EBADMSG : 0;
}

int s3_xml_text(struct slice xml, const char *name, char *text, size_t capacity)
{
	struct slice content;

	text[0] = '\0';
	return take_element(&xml, name, &content) ?: decode(content, text, capacity);
}

int s3_page_open(struct s3_page *page, struct slice xml)
{
	char truncated[8];

	page->token[0] = '\0';
	if (take_element(&xml, "ListBucketResult", &page->rest) ||
	    s3_xml_text(page->rest, "IsTruncated", truncated, sizeof(truncated)))
		return -EBADMSG;
	if (!strcmp(truncated, "false"))
		return 0;
	s3_xml_text(page->rest, "NextContinuationToken", page->token, sizeof(page->token));
	return page->token[0] ? 0 : -EBADMSG;
}

int s3_page_next(struct s3_page *page, struct s3_entry *entry)
{
	struct slice xml;
	struct tm date = {0};
	char text[64];
	int rc = take_element(&page->rest, "Contents", &xml);

	if (rc)
		return rc == -ENOENT ? 0 : rc;
	if (s3_xml_text(xml, "Key", entry->key, sizeof(entry->key)) ||
	    s3_xml_text(xml, "ETag", entry->etag, sizeof(entry->etag)) == -EBADMSG ||
	    s3_xml_text(xml, "Size", text, sizeof(text)) || parse_count(text, &entry->bytes))
		return -EBADMSG;
	s3_xml_text(xml, "LastModified", text, sizeof(text));
	entry->modified = strptime(text, "%Y-%m-%dT%H:%M:%S", &date) ? timegm(&date) : 0;
	return 1;
}
