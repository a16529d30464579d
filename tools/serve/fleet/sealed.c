/* An object is a version byte, a salt, AES-256-GCM under a key made of that salt, and the tag. */
#include "tools/serve/fleet/sealed.h"

#include <fcntl.h>
#include <nettle/gcm.h>
#include <nettle/hmac.h>
#include <nettle/memops.h>

#include "tools/serve/records.h"
#include "tools/serve/reply.h"
#include "tools/serve/shape.h"
#include "vmm/base/text.h"
#include "vmm/client/text_file.h"

#define SEALED_VERSION 1
#define SALT_BYTES 16
#define HEAD_BYTES (1 + SALT_BYTES)
#define MIN_KEY_CHARS 32
#define MAX_KEY_BYTES (4 * KIB)
#define MOST_PATIENCE_MS 10000
#define FLEET_OBJECT "fleet"

static struct {
	struct s3 *bucket;
	struct hmac_sha256_ctx keyed;
	char id[17];
} fleet;

struct s3 *fleet_bucket(void)
{
	return fleet.bucket;
}

const char *fleet_id(void)
{
	return fleet.id;
}

/* Each object has a key of its own, so the nonce can be fixed. Its name is sealed with it. */
static void begin_cipher(struct gcm_aes256_ctx *cipher, const uint8_t *head, const char *key)
{
	static const uint8_t nonce[GCM_IV_SIZE];
	struct hmac_sha256_ctx mac = fleet.keyed;
	uint8_t secret[AES256_KEY_SIZE];

	hmac_sha256_update(&mac, HEAD_BYTES, head);
	hmac_sha256_digest(&mac, sizeof(secret), secret);
	gcm_aes256_set_key(cipher, secret);
	gcm_aes256_set_iv(cipher, sizeof(nonce), nonce);
	gcm_aes256_update(cipher, strlen(key), (const uint8_t *)key);
}

/* Text never starts as an object's head does. */
void sealed_derive(const char *purpose, uint8_t key[SHA256_DIGEST_SIZE])
{
	struct hmac_sha256_ctx mac = fleet.keyed;

	hmac_sha256_update(&mac, strlen(purpose), (const uint8_t *)purpose);
	hmac_sha256_digest(&mac, SHA256_DIGEST_SIZE, key);
}

static json_t *unseal(struct buf *bytes, const char *key)
{
	struct gcm_aes256_ctx cipher;
	uint8_t tag[GCM_DIGEST_SIZE];

	if (bytes->len < HEAD_BYTES + sizeof(tag))
		return NULL;

	uint8_t *text = bytes->data + HEAD_BYTES;
	size_t len = bytes->len - HEAD_BYTES - sizeof(tag);

	begin_cipher(&cipher, bytes->data, key);
	gcm_aes256_decrypt(&cipher, len, text, text);
	gcm_aes256_digest(&cipher, sizeof(tag), tag);
	return memeql_sec(tag, text + len, sizeof(tag)) ? json_loadb((char *)text, len, 0, NULL)
							: NULL;
}

int sealed_get(const char *key, json_t **record, struct s3_stamp *stamp, struct err *err)
{
	SCOPED_BUF bytes = {0};
	int rc = s3_get(fleet.bucket, key, &bytes, 2 * RECORD_MAX_BYTES, stamp, err);

	*record = NULL;
	if (rc)
		return rc;
	if (bytes.len && bytes.data[0] > SEALED_VERSION)
		return err_set(err, EBADMSG, "%s/%s is damaged, or from a newer vmm",
			       s3_url(fleet.bucket), key);
	if (!(*record = unseal(&bytes, key)))
		return err_set(err, EBADMSG,
			       "%s/%s is damaged, or was sealed with another key (give every host "
			       "the same --store-key)",
			       s3_url(fleet.bucket), key);
	return 0;
}

int sealed_put(const char *key, json_t *record, const char *condition, struct s3_stamp *stamp,
	       struct err *err)
{
	uint8_t head[HEAD_BYTES] = {SEALED_VERSION}, tag[GCM_DIGEST_SIZE];
	struct gcm_aes256_ctx cipher;
	SCOPED_BUF bytes = {0};

	random_bytes(head + 1, SALT_BYTES);
	buf_append(&bytes, head, sizeof(head));
	append_json(&bytes, json_incref(record));
	if (!record || bytes.failed || !buf_reserve(&bytes, sizeof(tag)))
		return err_sys(err, ENOMEM, "cannot write %s", key);
	begin_cipher(&cipher, head, key);
	gcm_aes256_encrypt(&cipher, bytes.len - HEAD_BYTES, bytes.data + HEAD_BYTES,
			   bytes.data + HEAD_BYTES);
	gcm_aes256_digest(&cipher, sizeof(tag), tag);
	buf_append(&bytes, tag, sizeof(tag));
	return s3_put(fleet.bucket, key, buf_slice(&bytes), condition, stamp, err);
}

static int read_key(const char *path, struct err *err)
{
	SCOPED_BUF bytes = {0};
	int rc = file_read(AT_FDCWD, path, &bytes, MAX_KEY_BYTES);

	if (rc)
		return err_sys(err, rc, "cannot read --store-key %s", path);

	struct slice key = text_trim(text_file_decode(&bytes));

	if (key.len < MIN_KEY_CHARS)
		return err_set(err, EINVAL,
			       "%s has under %d characters (make one with: openssl rand -hex 32)",
			       path, MIN_KEY_CHARS);
	hmac_sha256_set_key(&fleet.keyed, key.len, key.data);
	return 0;
}

/* The first host names the fleet. Every later one proves by reading that it has the same key. */
static int read_or_name_fleet(struct err *err)
{
	json_auto_t *record = NULL;
	int rc = sealed_get(FLEET_OBJECT, &record, NULL, err);

	if (rc == -ENOENT) {
		random_hex(fleet.id, sizeof(fleet.id) - 1);

		json_auto_t *first = json_pack("{s:s}", "id", fleet.id);

		if ((rc = sealed_put(FLEET_OBJECT, first, S3_IF_ABSENT, NULL, err)) != -ESTALE)
			return rc;
		rc = sealed_get(FLEET_OBJECT, &record, NULL, err);
	}
	if (!rc && (!text_member(record, "id") ||
		    text_copy(fleet.id, sizeof(fleet.id), text_member(record, "id"))))
		return err_set(err, EBADMSG, "%s/" FLEET_OBJECT " is damaged",
			       s3_url(fleet.bucket));
	return rc;
}

int sealed_open(const struct server *server, struct err *err)
{
	/* A renewal that hangs must leave time for another. */
	uint64_t patience_ms = min_u64(server->lease_seconds * 1000 / 3, MOST_PATIENCE_MS);
	int rc = read_key(server->bucket_key, err);

	if (rc || (rc = s3_open(&fleet.bucket, server->bucket, patience_ms, err)) ||
	    (rc = s3_check_conditions(fleet.bucket, err)))
		return rc;
	return read_or_name_fleet(err);
}
