#include "tools/serve/base64.h"

#include <errno.h>
#include <nettle/base64.h>

void base64_encode(struct buf *out, struct slice bytes)
{
	size_t len = BASE64_ENCODE_RAW_LENGTH(bytes.len);
	char *text = (char *)buf_reserve(out, len + 1);

	if (!text)
		return;
	base64_encode_raw(text, bytes.len, bytes.data);
	text[len] = '\0';
	out->len += len;
}

json_t *base64_json(struct slice bytes)
{
	SCOPED_BUF text = {0};

	base64_encode(&text, bytes);
	return text.failed ? NULL : json_stringn_nocheck((const char *)text.data, text.len);
}

int base64_decode(struct buf *out, struct slice text)
{
	size_t len = BASE64_DECODE_LENGTH(text.len);
	uint8_t *bytes = buf_reserve(out, len + 1);
	struct base64_decode_ctx decoder;

	if (!bytes || !text.len)
		return bytes ? 0 : -ENOMEM;
	if (memchr(text.data, '-', text.len) || memchr(text.data, '_', text.len))
		base64url_decode_init(&decoder);
	else
		base64_decode_init(&decoder);
	if (!base64_decode_update(&decoder, &len, bytes, text.len, (const char *)text.data))
		return -EINVAL;
	out->len += len;
	return 0;
}
