#include "tools/remote/pull.h"

#include <stdio.h>

#include "tools/remote/arrival.h"
#include "tools/remote/assembly.h"
#include "tools/remote/fitness.h"
#include "tools/remote/options.h"
#include "tools/remote/url.h"
#include "tools/remote/witness.h"
#include "vmm/base/fd.h"
#include "vmm/jail/jail.h"

static const char help[] =
	"Usage: vmm pull [OPTION]... s3://BUCKET[/PREFIX]/[images/|snapshots/|sandboxes/]NAME\n\n"
	"Copy a sandbox, snapshot or image from object storage, and print its id or name.\n"
	"It checks first that this host can run it, fetches only what this host lacks, and\n"
	"verifies every chunk. A sandbox arrives paused, under its own id, and may reach no\n"
	"network. AWS's usual variables give the endpoint and credentials.\n\n"
	"Options:\n"
	"  --as NAME      Its name on this host (default: the one in the URL, or a sandbox's own)\n"
	"  --digest D     Refuse it unless it is the one that vmm push --json gave this digest\n"
	"  --waive LIST   Do without these parts of the jail: namespaces, landlock, seccomp\n"
	"  --json         Print the name, the digest and how much moved, as JSON\n"
	"  -h, --help     Print this help\n\n"
	"Example:\n  vmm pull s3://agents/prod/snapshots/ready\n";

struct pull {
	const char *as, *digest;
	unsigned waived;
	bool json;
	struct store store;
	struct transfer transfer;
	struct assembly assembly;
	struct stored_manifest stored;
	struct remote_url url;
	struct store_path key;
};

static int no_such_name(const struct pull *pull, struct err *err)
{
	return err_set(err, ENOENT, "the bucket has nothing by that name (see: vmm ls %s)",
		       s3_url(pull->transfer.bucket));
}

static int find_kind(struct pull *pull, struct err *err)
{
	for (enum remote_kind kind = 0; kind < REMOTE_KIND_COUNT; kind++) {
		struct store_path key = remote_key(kind, pull->url.name);
		int rc = s3_head(pull->transfer.bucket, key.text, NULL, err);

		if (rc == -ENOENT)
			continue;
		if (rc)
			return rc;
		if (pull->url.kind != REMOTE_KIND_COUNT)
			return err_set(
				err, EINVAL,
				"both %s/ and %s/ have that name (put one of them before it)",
				remote_kind_folder(pull->url.kind), remote_kind_folder(kind));
		pull->url.kind = kind;
	}
	return pull->url.kind == REMOTE_KIND_COUNT ? no_such_name(pull, err) : 0;
}

static int get_manifest(struct pull *pull, struct err *err)
{
	struct digest pinned;
	int rc = pull->digest ? digest_parse(pull->digest, &pinned, err) : 0;

	if (rc)
		return err_wrap(err, rc, "--digest");
	if (pull->url.kind == REMOTE_KIND_COUNT && (rc = find_kind(pull, err)))
		return rc;
	pull->key = remote_key(pull->url.kind, pull->url.name);
	rc = transfer_get_manifest(&pull->transfer, pull->key.text, pull->digest ? &pinned : NULL,
				   &pull->stored, err);
	pull->transfer.moved_bytes += pull->stored.bytes;
	if (!rc && pull->stored.remote.kind != pull->url.kind)
		return err_set(err, EBADMSG, "it belongs in %s/ (push it again, with --replace)",
			       remote_kind_folder(pull->stored.remote.kind));
	return rc == -ENOENT ? no_such_name(pull, err) : rc;
}

static int assemble(struct pull *pull, const struct arrival *arrival, struct err *err)
{
	struct assembly *assembly = &pull->assembly;
	SCOPED_FD lock = store_lock_shared(&pull->store, err);
	int rc = lock < 0 ? lock : assembly_plan(assembly, err);

	fd_close(&lock);
	if (rc || (rc = assembly_fill(assembly, err)))
		return rc;
	if ((lock = store_lock_shared(&pull->store, err)) < 0)
		return lock;
	if ((rc = assembly_deliver(assembly, err)))
		return rc;
	witness_note(&pull->store, &assembly->content, pull->transfer.bucket, pull->key.text);
	return arrival_publish(arrival, &assembly->content, err);
}

static int bring(struct pull *pull, const struct arrival *arrival, struct err *err)
{
	struct staging staging;
	/* First, since another pull of the same may be about to make it arrive. */
	int rc = staging_open(&staging, &pull->store, strchr(pull->stored.digest.text, ':') + 1,
			      err);

	pull->assembly.remote = arrival->remote;
	pull->assembly.staging = &staging;
	pull->assembly.transfer = &pull->transfer;
	if (!rc && !(rc = arrival_check(arrival, err)) &&
	    !(rc = fitness_check(&arrival->remote->manifest, pull->waived, err)))
		rc = assemble(pull, arrival, err);
	assembly_free(&pull->assembly);
	staging_close(&staging, rc < 0 && rc != -ENOSPC);
	return rc < 0 ? rc : 0;
}

static int pull_url(struct pull *pull, const char *url, struct err *err)
{
	const struct sandbox_record *record = &pull->stored.remote.record;
	int rc = remote_url_parse(url, &pull->url, err);

	if (rc || (rc = transfer_open(&pull->transfer, pull->url.base, err)) ||
	    (rc = get_manifest(pull, err)))
		return rc;

	bool is_sandbox = pull->url.kind == REMOTE_SANDBOX;
	const struct arrival arrival = {&pull->store, &pull->stored.remote,
					pull->as || is_sandbox ? pull->as : pull->url.name,
					pull->waived, pull->digest != NULL};

	if ((rc = bring(pull, &arrival, err)) ||
	    (rc = transfer_report(&pull->transfer, pull->key.text, &pull->stored,
				  is_sandbox ? record->id : arrival.name,
				  pull->json ? REPORT_JSON : REPORT_NAME, err)))
		return rc;
	if (record->policy.networked)
		fprintf(stderr,
			"vmm: network rules, secrets and ports do not travel, so sandbox %s can "
			"reach nothing (see: vmm net --help)\n",
			record->id);
	return 0;
}

static int add_waivers(void *waived, const char *list, struct err *err)
{
	return mechanisms_parse(list, waived, err);
}

int pull_command(char **argv, struct err *err)
{
	static struct pull pull;
	const struct remote_option options[] = {
		{"--as", .value = &pull.as},
		{"--digest", .value = &pull.digest},
		{"--waive", .take = add_waivers, .context = &pull.waived},
		{"--json", .flag = &pull.json},
		{0},
	};
	const char *url;
	int rc = options_parse(&(struct usage){"pull", help, options, 1}, argv, &url, err);

	if (rc || (rc = store_open(&pull.store, err)))
		return rc < 0 ? rc : 0;
	rc = pull_url(&pull, url, err);
	transfer_close(&pull.transfer);
	stored_manifest_free(&pull.stored);
	store_close(&pull.store);
	return rc ? err_wrap(err, rc, "cannot pull %.300s", url) : 0;
}
