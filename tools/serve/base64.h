/* Base64, by nettle, which the HTTP library has loaded already. */
#pragma once

#include "vmm/base/json.h"

/* Keeps a NUL after the text, not counted in out->len. */
void base64_encode(struct buf *out, struct slice bytes);
json_t *base64_json(struct slice bytes);
/* Appends. Takes either alphabet, with or without padding, as Protobuf's JSON does. */
MUST_CHECK int base64_decode(struct buf *out, struct slice text);
