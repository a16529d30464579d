/* Content digests, spelled as OCI spells them: "sha256:HEX" or "sha512:HEX". */
#pragma once

#include <openssl/evp.h>

#include "vmm/base/buf.h"
#include "vmm/base/err.h"

/* Always well formed or empty, so it is safe in a path, a URL or a message. */
struct digest {
	char text[sizeof("sha512:") + 128];
};

/* `text` may be NULL, which is an error. */
MUST_CHECK int digest_parse(const char *text, struct digest *digest, struct err *err);
/* By SHA-256. */
MUST_CHECK int digest_of(struct slice data, struct digest *digest, struct err *err);
/* -EBADMSG unless `data` has this digest. */
MUST_CHECK int digest_verify(const struct digest *expected, struct slice data, struct err *err);

/* The same for data that comes in pieces. */
struct digest_check {
	EVP_MD_CTX *context;
	struct digest expected;
};

/* Call digest_check_fini whatever the result. It also takes a zeroed struct. */
MUST_CHECK int digest_check_init(struct digest_check *check, const struct digest *expected,
				 struct err *err);
void digest_check_add(struct digest_check *check, const void *data, size_t len);
MUST_CHECK int digest_check_finish(struct digest_check *check, struct err *err);
void digest_check_fini(struct digest_check *check);
