#include "tools/image/digest.h"

#include <stdio.h>

#include "vmm/base/text.h"

#define PREFIX_BYTES (sizeof("sha256:") - 1)

static const EVP_MD *algorithm_of(const char *text)
{
	if (strncmp(text, "sha256:", PREFIX_BYTES) == 0)
		return EVP_sha256();
	return strncmp(text, "sha512:", PREFIX_BYTES) == 0 ? EVP_sha512() : NULL;
}

int digest_parse(const char *text, struct digest *digest, struct err *err)
{
	const EVP_MD *algorithm = text ? algorithm_of(text) : NULL;
	size_t digits = algorithm ? 2 * (size_t)EVP_MD_size(algorithm) : 0;

	if (!algorithm || strspn(text + PREFIX_BYTES, "0123456789abcdef") != digits ||
	    text[PREFIX_BYTES + digits])
		return err_set(err, EINVAL, "'%.150s' is not a sha256 or sha512 digest",
			       text ?: "");
	return text_copy(digest->text, sizeof(digest->text), text);
}

int digest_check_init(struct digest_check *check, const struct digest *expected, struct err *err)
{
	*check = (struct digest_check){.context = EVP_MD_CTX_new(), .expected = *expected};
	if (!check->context ||
	    !EVP_DigestInit_ex(check->context, algorithm_of(expected->text), NULL))
		return err_set(err, EIO, "OpenSSL cannot compute a digest");
	return 0;
}

void digest_check_add(struct digest_check *check, const void *data, size_t len)
{
	/* A failure would show as a wrong digest. */
	EVP_DigestUpdate(check->context, data, len);
}

static struct digest digest_found(struct digest_check *check)
{
	struct digest found = {0};
	uint8_t hash[EVP_MAX_MD_SIZE];
	unsigned len = 0;

	EVP_DigestFinal_ex(check->context, hash, &len);
	memcpy(found.text, check->expected.text, PREFIX_BYTES);
	for (size_t i = 0; i < len; i++)
		snprintf(found.text + PREFIX_BYTES + 2 * i, 3, "%02x", hash[i]);
	return found;
}

int digest_check_finish(struct digest_check *check, struct err *err)
{
	struct digest found = digest_found(check);

	if (strcmp(found.text, check->expected.text) != 0)
		return err_set(err, EBADMSG, "wrong digest: expected %s, but the content has %s",
			       check->expected.text, found.text);
	return 0;
}

void digest_check_fini(struct digest_check *check)
{
	EVP_MD_CTX_free(check->context);
	check->context = NULL;
}

int digest_of(struct slice data, struct digest *digest, struct err *err)
{
	struct digest_check check;
	int rc = digest_check_init(&check, &(struct digest){"sha256:"}, err);

	if (rc == 0) {
		digest_check_add(&check, data.data, data.len);
		*digest = digest_found(&check);
	}
	digest_check_fini(&check);
	return rc;
}

int digest_verify(const struct digest *expected, struct slice data, struct err *err)
{
	struct digest_check check;
	int rc = digest_check_init(&check, expected, err);

	if (rc == 0) {
		digest_check_add(&check, data.data, data.len);
		rc = digest_check_finish(&check, err);
	}
	digest_check_fini(&check);
	return rc;
}
