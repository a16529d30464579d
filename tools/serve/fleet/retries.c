#include "tools/serve/fleet/retries.h"

#include "tools/serve/fingerprint.h"
#include "tools/serve/fleet/deed.h"
#include "tools/serve/fleet/sealed.h"
#include "tools/serve/shape.h"
#include "vmm/base/text.h"

/* After this, a host that is alive is taken to have forgotten its claim. */
#define LONGEST_CREATE_SECONDS 600

static struct store_path key_of(const char *name)
{
	return store_path("retries", fingerprint_of(name, NULL).text);
}

static int write_claim(const char *name, const char *id, const char *condition, struct err *err)
{
	json_auto_t *claim = json_pack("{s:s, s:s*}", "host", hosts_own_id(), "sandbox", id);

	return sealed_put(key_of(name).text, claim, condition, NULL, err);
}

/* -ENOENT if it has ended, is lost, or has no deed yet. */
static int find_made(struct server *server, const char *id, struct hosted **made, struct err *err)
{
	SCOPED_DEED deed = {0};
	struct fleet_host owner;
	int rc = id ? deed_look_up(server, id, &deed, &owner, err) : -ENOENT;

	if (rc && rc != -EAGAIN)
		return rc;
	if (!deed.owner[0] && !deed.was_pushed)
		return -ENOENT;
	*made = hosted_hold(deed.sandbox);
	return 0;
}

static int follow_claim(struct server *server, const char *name, struct hosted **earlier,
			struct err *err)
{
	json_auto_t *claim = NULL;
	struct fleet_host maker;
	struct s3_stamp stamp;
	int rc = sealed_get(key_of(name).text, &claim, &stamp, err);

	if (rc)
		return rc == -ENOENT ? -ESTALE : rc;
	if ((rc = find_made(server, text_member(claim, "sandbox"), earlier, err)) != -ENOENT)
		return rc;

	const char *host = text_member(claim, "host");

	if (host && strcmp(host, hosts_own_id()) != 0 && stamp.age_s < LONGEST_CREATE_SECONDS &&
	    (rc = hosts_find(host, &maker, err)) != -ESRCH)
		return !rc || rc == -EAGAIN ? -EINPROGRESS : rc;
	return write_claim(name, NULL, stamp.etag, err);
}

int retry_claim(struct server *server, const char *name, struct hosted **earlier, struct err *err)
{
	int rc = write_claim(name, NULL, S3_IF_ABSENT, err);

	if (rc == -ESTALE)
		rc = follow_claim(server, name, earlier, err);
	return rc == -ESTALE ? -EINPROGRESS : rc;
}

void retry_release(const char *name)
{
	struct err ignored;

	ignore_failure(s3_delete(fleet_bucket(), key_of(name).text, &ignored)); /* it grows old */
}

static const char *name_in(const json_t *record)
{
	return text_member(json_object_get(record, "idempotency"), "key");
}

int retry_note(struct hosted *sandbox, struct err *err)
{
	json_auto_t *record = hosted_record(sandbox);

	return name_in(record) ? write_claim(name_in(record), sandbox->id, NULL, err) : 0;
}

int retry_forget(struct hosted *sandbox, struct err *err)
{
	json_auto_t *record = hosted_record(sandbox);
	json_auto_t *claim = NULL;

	if (!name_in(record))
		return 0;

	struct store_path key = key_of(name_in(record));
	int rc = sealed_get(key.text, &claim, NULL, err);

	if (rc && rc != -EBADMSG)
		return rc == -ENOENT ? 0 : rc;
	/* A retry may have replaced one that was lost. */
	return rc || is_text_member(claim, "sandbox", sandbox->id)
		       ? s3_delete(fleet_bucket(), key.text, err)
		       : 0;
}
