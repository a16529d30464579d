#include "tools/serve/fingerprint.h"

#include <nettle/base16.h>
#include <nettle/sha2.h>
#include <string.h>

struct fingerprint fingerprint_of(const char *first, const char *second)
{
	struct fingerprint fingerprint = {0};
	uint8_t digest[FINGERPRINT_BYTES];
	struct sha256_ctx hash;

	sha256_init(&hash);
	sha256_update(&hash, strlen(first), (const uint8_t *)first);
	if (second) {
		sha256_update(&hash, 1, (const uint8_t *)"");
		sha256_update(&hash, strlen(second), (const uint8_t *)second);
	}
	sha256_digest(&hash, sizeof(digest), digest);
	base16_encode_update(fingerprint.text, sizeof(digest), digest);
	return fingerprint;
}
