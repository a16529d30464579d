#include "tools/serve/signature.h"

#include <nettle/memops.h>
#include <nettle/sha2.h>

#include "tools/serve/base64.h"
#include "tools/serve/hosted.h"
#include "vmm/base/text.h"

#define VERSION "v1_"

/* What is signed is PATH:OPERATION:USER:TOKEN, and then :EXPIRY if there is one. */
struct claim {
	struct sha256_ctx before_token;
	const char *sandbox_id, *expiry;
	struct buf digest;
};

static void add_text(struct sha256_ctx *hash, const char *text)
{
	sha256_update(hash, strlen(text), (const uint8_t *)text);
}

static bool is_signer(const struct hosted *sandbox, void *context)
{
	const struct claim *claim = context;
	struct sha256_ctx hash = claim->before_token;
	uint8_t digest[SHA256_DIGEST_SIZE];

	if (*claim->sandbox_id && strcmp(claim->sandbox_id, sandbox->id) != 0)
		return false;
	add_text(&hash, sandbox->access_token);
	if (claim->expiry) {
		add_text(&hash, ":");
		add_text(&hash, claim->expiry);
	}
	sha256_digest(&hash, sizeof(digest), digest);
	return memeql_sec(digest, claim->digest.data, sizeof(digest));
}

static bool decode(const char *signature, struct buf *digest)
{
	char text[64];

	if (!signature || strncmp(signature, VERSION, strlen(VERSION)) != 0 ||
	    text_copy(text, sizeof(text), signature + strlen(VERSION)))
		return false;
	/* In a query, a plus that nobody escaped reads as a space. */
	for (char *space; (space = strchr(text, ' '));)
		*space = '+';
	return !base64_decode(digest, slice_of_str(text)) && digest->len == SHA256_DIGEST_SIZE;
}

bool signature_is_shown(struct exchange *exchange)
{
	return *(exchange_query(exchange, "signature") ?: "");
}

static int find_signer(struct exchange *exchange, struct claim *claim)
{
	if (exchange->sandbox)
		return is_signer(exchange->sandbox, claim) ? 0 : -ENOENT;

	SCOPED_HOSTED_LIST signers = hosted_select(is_signer, claim);

	if (signers.count)
		exchange->sandbox = hosted_hold(signers.sandbox[0]);
	return signers.count ? 0 : -ENOENT;
}

int signature_look_up(struct exchange *exchange)
{
	struct claim claim = {.sandbox_id = exchange->sandbox_id,
			      .expiry = exchange_query(exchange, "signature_expiration")};
	const char *user = exchange_query(exchange, "username") ?: "";
	const char *const parts[] = {exchange_query(exchange, "path") ?: "",
				     strcmp(exchange->method, "GET") ? "write" : "read", user};
	int rc = -EINVAL;

	sha256_init(&claim.before_token);
	for (size_t i = 0; i < ARRAY_LEN(parts); i++) {
		add_text(&claim.before_token, parts[i]);
		add_text(&claim.before_token, ":");
	}
	/* A colon in the user would let one signed text be read in two ways. */
	if (!strchr(user, ':') && (!claim.expiry || !parse_count(claim.expiry, &(uint64_t){0})) &&
	    strlen(claim.expiry ?: "") < sizeof(struct short_text) &&
	    decode(exchange_query(exchange, "signature"), &claim.digest))
		rc = find_signer(exchange, &claim);
	buf_free(&claim.digest);
	return rc;
}

int signature_authorize(struct exchange *exchange)
{
	const char *expiry = exchange_query(exchange, "signature_expiration");
	uint64_t until = UINT64_MAX;

	if (signature_look_up(exchange) || (expiry && parse_count(expiry, &until)))
		return refuse(exchange, 401, "the signature is wrong, or its sandbox has ended");
	if (clock_ns(CLOCK_REALTIME) / NS_PER_S > until)
		return refuse(exchange, 401, "signature is expired");
	return tenant_enter(exchange, exchange->sandbox->tenant);
}
