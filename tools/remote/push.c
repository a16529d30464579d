#include "tools/remote/push.h"

#include "tools/remote/likeness.h"
#include "tools/remote/options.h"
#include "tools/remote/send.h"
#include "tools/remote/subject.h"
#include "tools/remote/url.h"
#include "tools/remote/witness.h"
#include "vmm/base/text.h"

#define MOST_ROUNDS 5

static const char help[] =
	"Usage: vmm push [OPTION]... ID|SNAPSHOT|IMAGE s3://BUCKET[/PREFIX]\n\n"
	"Copy a sandbox, snapshot or image to object storage, and print its URL.\n"
	"Only the chunks that the bucket lacks are sent. A paused sandbox stays paused. A\n"
	"running one is checkpointed and runs on, and its copy is paused. Memory and disk go\n"
	"as they are, unencrypted. AWS's usual variables give the endpoint and credentials.\n\n"
	"Options:\n"
	"  --as NAME    Its name in the bucket (default: its own, or a sandbox's id)\n"
	"  --replace    Replace something else that has that name\n"
	"  --verify     Read back the chunks that the bucket has, and replace corrupt ones\n"
	"  --json       Print the URL, the digest and how much moved, as JSON\n"
	"  -h, --help   Print this help\n\n"
	"Example:\n  vmm push ready s3://agents/prod\n";

struct push {
	const char *as;
	bool replaces, verifies, json;
	struct client client;
	struct transfer transfer;
	struct cut cut;
	struct store_path key;
	struct chunk_table lost;
	struct stored_manifest ours, theirs; /* the second has no bytes unless the name is taken */
};

static bool is_the_same(const struct remote_manifest *a, const struct remote_manifest *b)
{
	if (a->kind != b->kind)
		return false;
	if (a->kind == REMOTE_SANDBOX)
		return !strcmp(a->record.id, b->record.id);
	return manifests_are_copies(&a->manifest, &b->manifest) ||
	       (a->kind == REMOTE_IMAGE && remotes_are_alike(a, b));
}

static int check_name_is_ours(struct push *push, struct err *err)
{
	stored_manifest_free(&push->theirs);
	push->theirs = (struct stored_manifest){0};

	int rc = transfer_get_manifest(&push->transfer, push->key.text, NULL, &push->theirs, err);

	if (rc == -EBADMSG || rc == -EPROTONOSUPPORT)
		return err_wrap(err, rc, "%s/%s", s3_url(push->transfer.bucket), push->key.text);
	if (rc || is_the_same(&push->ours.remote, &push->theirs.remote))
		return rc == -ENOENT ? 0 : rc;
	return err_set(err, EEXIST,
		       "%s/%s is another %s (pick another name with --as, or add --replace)",
		       s3_url(push->transfer.bucket), push->key.text,
		       remote_kind_name(push->theirs.remote.kind));
}

/* Whether the manifest that is there may stay, with the digest that others may have pinned. */
static bool theirs_will_do(const struct push *push)
{
	const struct chunk_table *needed = &push->theirs.remote.chunks;
	bool will_do = push->theirs.bytes && push->ours.remote.kind != REMOTE_SANDBOX &&
		       remotes_are_alike(&push->ours.remote, &push->theirs.remote);

	for (uint32_t i = 0; will_do && push->verifies && i < needed->count; i++)
		will_do = chunk_table_find(&push->ours.remote.chunks, &needed->chunk[i]) !=
			  EXTENT_UNKNOWN;
	return will_do;
}

/* A server gives up its own copy on the strength of a push. */
static int check_it_reads_back(struct slice bytes, struct err *err)
{
	SCOPED_REMOTE_MANIFEST remote = {0};

	return remote_manifest_decode(&remote, bytes, err)
		       ? err_set(err, EBADMSG, "it is damaged: no pull would accept its manifest")
		       : 0;
}

static int put_manifest(struct push *push, struct intent *intent, struct err *err)
{
	const char *condition = push->replaces || push->theirs.bytes ? NULL : S3_IF_ABSENT;
	SCOPED_BUF bytes = {0};

	remote_manifest_encode(&push->ours.remote, &bytes);

	int rc = bytes.failed ? err_sys(err, ENOMEM, "cannot encode its manifest")
			      : digest_of(buf_slice(&bytes), &push->ours.digest, err);

	if (rc || (rc = check_it_reads_back(buf_slice(&bytes), err)) ||
	    (rc = intent_confirm(intent, err)))
		return rc;
	push->transfer.moved_bytes += bytes.len;
	return s3_put(push->transfer.bucket, push->key.text, buf_slice(&bytes), condition, NULL,
		      err);
}

/* -EAGAIN if some pages need new chunks. */
static int deliver(struct push *push, struct err *err)
{
	const struct chunk_table *chunks = &push->ours.remote.chunks;
	struct sending sending = {&push->cut, &push->ours.remote, &push->transfer, NULL,
				  push->verifies};
	int rc = intent_announce(&sending.intent, push->transfer.bucket, chunks->chunk,
				 chunks->count, sizeof(struct chunk), err);

	chunk_table_free(&push->lost);
	if (!rc)
		rc = send_chunks(&sending, &push->lost, err);
	if (!rc && !push->lost.count && !theirs_will_do(push))
		rc = put_manifest(push, sending.intent, err);
	if (!rc)
		rc = intent_fulfil(sending.intent, err);
	intent_free(sending.intent);
	/* Its manifest may have landed after a collection, and must then vouch for nothing. */
	push->verifies |= rc == -ETIME;
	if (!rc && push->lost.count)
		return err_set(err, EAGAIN, "the bucket keeps losing chunks (try again)");
	return rc;
}

static int try_to_push(struct push *push, struct err *err)
{
	int rc = cut_layers(&push->cut, &push->lost, &push->transfer, err);

	if (rc || (rc = cut_describe(&push->cut, &push->ours.remote, err)) ||
	    (!push->replaces && (rc = check_name_is_ours(push, err))))
		return rc;
	return !push->verifies && theirs_will_do(push) ? 0 : deliver(push, err);
}

/* A pull's URL has the key too, and a push's is easily given the same. */
static int check_place(const struct push *push, struct err *err)
{
	const char *url = s3_url(push->transfer.bucket);
	size_t len = strlen(url), key_len = strlen(push->key.text);

	if (len <= key_len || url[len - key_len - 1] != '/' ||
	    strcmp(url + len - key_len, push->key.text) != 0)
		return 0;
	return err_set(err, EINVAL, "a push adds %s to the URL itself (give only %.*s)",
		       push->key.text, (int)(len - key_len - 1), url);
}

static int push_subject(struct push *push, const char *subject, struct err *err)
{
	struct remote_manifest *remote = &push->ours.remote;
	char own_name[NAME_BYTES];
	int rc = subject_open(&push->client, subject, remote, &push->cut, own_name, err);
	const char *name = push->as ? push->as : own_name;

	if (rc || (rc = store_check_name(remote_kind_name(remote->kind), name, err)))
		return rc;
	push->key = remote_key(remote->kind, name);
	if ((rc = check_place(push, err)))
		return rc;
	/* The last is for a name that another push has taken meanwhile. */
	for (int round = 0;
	     !round || (round < MOST_ROUNDS && (rc == -EAGAIN || rc == -ETIME || rc == -ESTALE));
	     round++)
		rc = try_to_push(push, err);
	if (rc)
		return rc;
	witness_note(&push->client.store, &push->cut.view.content, push->transfer.bucket,
		     push->key.text);
	return transfer_report(&push->transfer, push->key.text,
			       theirs_will_do(push) ? &push->theirs : &push->ours, name,
			       push->json ? REPORT_JSON : REPORT_URL, err);
}

int push_command(char **argv, struct err *err)
{
	static struct push push;
	const struct remote_option options[] = {
		{"--as", .value = &push.as},
		{"--replace", .flag = &push.replaces},
		{"--verify", .flag = &push.verifies},
		{"--json", .flag = &push.json},
		{0},
	};
	const char *operands[2];
	int rc = options_parse(&(struct usage){"push", help, options, 2}, argv, operands, err);

	if (rc || (rc = store_open(&push.client.store, err)))
		return rc < 0 ? rc : 0;
	if (!(rc = transfer_open(&push.transfer, operands[1], err)))
		rc = push_subject(&push, operands[0], err);
	transfer_close(&push.transfer);
	cut_close(&push.cut);
	chunk_table_free(&push.lost);
	stored_manifest_free(&push.ours);
	stored_manifest_free(&push.theirs);
	store_close(&push.client.store);
	return rc ? err_wrap(err, rc, "cannot push %.210s", operands[0]) : 0;
}
