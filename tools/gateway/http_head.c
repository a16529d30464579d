#include "tools/gateway/http_head.h"

#include <ctype.h>
#include <http_parser.h>
#include <openssl/evp.h>

#include "tools/gateway/tls_util.h"

struct header {
	struct slice name, value;
};

/* NULL past the last. */
static const struct header *header_at(const struct head *head, size_t index)
{
	const struct header *all = (const struct header *)head->headers.data;

	return index < head->headers.len / sizeof(*all) ? &all[index] : NULL;
}

static bool is_word(struct slice text, const char *word)
{
	return text.len == strlen(word) && !strncasecmp((const char *)text.data, word, text.len);
}

static struct slice after(struct slice text, size_t len)
{
	return (struct slice){text.data + len, text.len - len};
}

static struct slice trimmed(struct slice text)
{
	while (text.len && isblank(text.data[0]))
		text = after(text, 1);
	while (text.len && isblank(text.data[text.len - 1]))
		text.len--;
	return text;
}

/* Takes what comes before the first `separator` off `rest`, and the separator too. */
static struct slice take_until(struct slice *rest, char separator)
{
	const uint8_t *found = memchr(rest->data, separator, rest->len);
	struct slice taken = {rest->data, found ? (size_t)(found - rest->data) : rest->len};

	*rest = after(*rest, taken.len + (found != NULL));
	return taken;
}

/* The parser has the whole head at once, so each of these gets a whole item. */
static int on_target(http_parser *parser, const char *at, size_t len)
{
	struct head *head = parser->data;

	head->target = (struct slice){(const uint8_t *)at, len};
	return 0;
}

static int on_name(http_parser *parser, const char *at, size_t len)
{
	struct head *head = parser->data;
	struct slice name = {(const uint8_t *)at, len};
	struct header header = {name, {name.data + len + 1, 0}};

	buf_append(&head->headers, &header, sizeof(header));
	return head->headers.failed;
}

static int on_value(http_parser *parser, const char *at, size_t len)
{
	struct head *head = parser->data;
	struct header *last = (struct header *)(head->headers.data + head->headers.len) - 1;

	if (len)
		last->value = trimmed((struct slice){(const uint8_t *)at, len});
	return 0;
}

static bool decides_host_or_framing(struct slice name)
{
	return is_word(name, "host") || is_word(name, "content-length") ||
	       is_word(name, "transfer-encoding");
}

/* The parser lets a name hold spaces, which servers read in different ways. */
static bool has_space(struct slice name)
{
	return memchr(name.data, ' ', name.len);
}

bool trailer_is_harmless(struct slice line)
{
	struct slice name = take_until(&line, ':');

	return !has_space(name) && !decides_host_or_framing(name);
}

/* A proxy drops the headers that Connection lists. */
static bool lists_host_or_framing(struct slice list)
{
	while (list.len)
		if (decides_host_or_framing(trimmed(take_until(&list, ','))))
			return true;
	return false;
}

static bool parse_host(struct slice value, struct host_name *host)
{
	struct slice name = take_until(&value, ':');

	for (size_t i = 0; i < value.len; i++)
		if (!isdigit(value.data[i]))
			return false;
	return !host_name_parse(name, host);
}

static bool first_line_is_plain(const struct head *head)
{
	struct slice rest = head->text, line = take_until(&rest, '\r');

	take_until(&line, ' ');

	struct slice target = take_until(&line, ' ');

	return target.len && target.len == head->target.len &&
	       !memchr(target.data, '\t', target.len) &&
	       (is_word(line, "HTTP/1.1") || is_word(line, "HTTP/1.0"));
}

static bool target_agrees(const struct head *head)
{
	struct slice target = head->target;
	struct http_parser_url url = {0};
	struct host_name named;

	if (target.data[0] == '/' || is_word(target, "*"))
		return true;
	if (http_parser_parse_url((const char *)target.data, target.len, 0, &url) ||
	    url.field_set & 1 << UF_USERINFO)
		return false;

	struct slice host = {target.data + url.field_data[UF_HOST].off,
			     url.field_data[UF_HOST].len};

	return !host_name_parse(host, &named) && !strcmp(named.text, head->host.text);
}

static const char *check_headers(struct head *head, bool is_version_1_1)
{
	const struct header *header;
	size_t hosts = 0, encodings = 0;
	bool has_body = false, offers_websocket = false;

	for (size_t i = 0; (header = header_at(head, i)); i++) {
		struct slice name = header->name, value = header->value;

		if (has_space(name))
			return "has a space in a header's name";
		if (is_word(name, "host") && (hosts++ || !parse_host(value, &head->host)))
			return "has a Host that is repeated, or is no host name";
		if (is_word(name, "transfer-encoding") &&
		    (encodings++ || !is_version_1_1 || !is_word(value, "chunked")))
			return "has a Transfer-Encoding other than chunked";
		if (is_word(name, "connection") && lists_host_or_framing(value))
			return "lists a header in Connection that must not be dropped";
		has_body |= encodings || (is_word(name, "content-length") && !is_word(value, "0"));
		offers_websocket |= is_word(name, "upgrade") && is_word(value, "websocket");
	}
	head->asks_for_websocket =
		offers_websocket && !has_body && is_version_1_1 && head->method == HTTP_GET;
	if (!hosts)
		return "has no Host";
	return target_agrees(head) ? NULL : "has a target that disagrees with its Host";
}

const char *head_parse(struct head *head, struct slice text)
{
	static const http_parser_settings callbacks = {
		.on_url = on_target, .on_header_field = on_name, .on_header_value = on_value};
	http_parser parser = {.data = head};

	*head = (struct head){.text = text};
	http_parser_init(&parser, HTTP_REQUEST);
	if (http_parser_execute(&parser, &callbacks, (const char *)text.data, text.len) !=
		    text.len ||
	    parser.http_errno || !first_line_is_plain(head))
		return "is not HTTP/1";
	head->method = parser.method;
	if (head->method == HTTP_CONNECT)
		return "asks for a tunnel";
	return check_headers(head, parser.http_minor == 1);
}

void head_free(struct head *head)
{
	buf_free(&head->headers);
}

/* False unless `value` is Basic and then base64. */
static bool decode_basic(struct slice value, struct buf *decoded)
{
	if (!is_word(take_until(&value, ' '), "basic"))
		return false;
	value = trimmed(value);

	uint8_t *to = value.len ? buf_reserve(decoded, value.len) : NULL;
	int len = to ? EVP_DecodeBlock(to, value.data, (int)value.len) : -1;

	if (len < 3)
		return false;
	/* OpenSSL decodes the padding too. */
	decoded->len =
		len - (value.data[value.len - 1] == '=') - (value.data[value.len - 2] == '=');
	return true;
}

static int swap_value(const struct header *header, const struct secret_scope *scope,
		      struct buf *out, struct err *err)
{
	SCOPED_BUF decoded = {0};
	SCOPED_WIPED_BUF swapped = {0};
	int count = 0;

	if (is_word(header->name, "authorization") && decode_basic(header->value, &decoded))
		count = secrets_swap(scope, buf_slice(&decoded), &swapped,
				     (SWAPPED_HEAD_MAX_BYTES - out->len) / 4 * 3, err);
	if (count < 0)
		return count;
	if (!count)
		return secrets_swap(scope, header->value, out, SWAPPED_HEAD_MAX_BYTES, err);
	wiped_append(out, "Basic ", strlen("Basic "));

	uint8_t *to = wiped_reserve(out, EVP_ENCODE_LENGTH(swapped.len));

	if (to)
		out->len += EVP_EncodeBlock(to, swapped.data, (int)swapped.len);
	return count;
}

/* The guest may neither give such a header, nor have a proxy drop it. */
static bool meddles_with(const struct header_set *set, const struct header *header)
{
	for (struct slice list = header->value; is_word(header->name, "connection") && list.len;)
		if (header_set_has(set, trimmed(take_until(&list, ','))))
			return true;
	return header_set_has(set, header->name);
}

static bool is_dropped(const struct head *head, const struct header *header)
{
	if (is_word(header->name, "upgrade"))
		return !head->asks_for_websocket || !is_word(header->value, "websocket");
	return is_word(header->name, "http2-settings");
}

int head_write(const struct head *head, const struct secret_scope *scope, struct buf *out,
	       struct err *err)
{
	const uint8_t *rest = head->text.data, *end = rest + head->text.len - strlen("\r\n");
	struct header_set set = scope ? secrets_headers(scope) : (struct header_set){0};
	const struct header *header;
	int total = 0;

	/* The answer to TRACE is the request, and would hand the guest the values. */
	if (head->method == HTTP_TRACE)
		scope = NULL;
	for (size_t i = 0; (header = header_at(head, i)); i++) {
		const uint8_t *line = header->name.data;

		if (is_dropped(head, header) || meddles_with(&set, header)) {
			wiped_append(out, rest, line - rest);
			rest = (const uint8_t *)rawmemchr(line, '\n') + 1;
		} else if (scope && !decides_host_or_framing(header->name)) {
			wiped_append(out, rest, header->value.data - rest);
			rest = header->value.data + header->value.len;
			if (out->len > SWAPPED_HEAD_MAX_BYTES)
				break;

			int count = swap_value(header, scope, out, err);

			if (count < 0)
				return count;
			total += count;
		}
	}
	wiped_append(out, rest, end - rest);

	int added = scope ? header_set_write(&set, out, err) : 0;

	if (added < 0)
		return added;
	wiped_append(out, "\r\n", 2);
	if (out->len > SWAPPED_HEAD_MAX_BYTES)
		return err_set(err, E2BIG, "the request's head is too long with its secrets in it");
	return out->failed ? err_sys(err, ENOMEM, "cannot pass a request on") : total + added;
}
