#include "tools/remote/arrival.h"

#include <fcntl.h>
#include <unistd.h>

#include "snapshot/flush.h"
#include "tools/remote/cut.h"
#include "tools/remote/likeness.h"
#include "vmm/base/fd.h"
#include "vmm/base/text.h"
#include "vmm/protocol/gateway.h"

static struct sandbox_record local_record(const struct arrival *arrival)
{
	struct sandbox_record record = arrival->remote->record;

	if (arrival->name)
		text_copy(record.name, sizeof(record.name), arrival->name);
	record.policy.waived = arrival->waived;
	record.policy.leased = false;
	return record;
}

static int check_sandbox(const struct arrival *arrival, struct err *err)
{
	struct sandbox_record record = local_record(arrival);
	char holder[SANDBOX_ID_BYTES];
	int rc = arrival->name ? store_check_name("sandbox", arrival->name, err) : 0;

	if (rc)
		return rc;
	if (record.expires_ns && record.expires_ns <= clock_ns(CLOCK_REALTIME))
		return err_set(err, ETIME, "its lifetime ended at %s",
			       format_time(record.expires_ns).text);
	if (sandbox_dir_probe(arrival->store, record.id, NULL) != SANDBOX_IS_GONE)
		return err_set(err, EEXIST, "sandbox %s is here already (to replace it: vmm rm %s)",
			       record.id, record.id);
	if (record.name[0] && !sandbox_resolve(arrival->store, record.name, holder, err) &&
	    sandbox_dir_probe(arrival->store, holder, NULL) != SANDBOX_IS_GONE)
		return err_set(err, EEXIST,
			       "a sandbox named %s already exists (pick another name with --as)",
			       record.name);
	return 0;
}

static struct store_path reference_of(const struct arrival *arrival)
{
	return store_path(remote_kind_folder(arrival->remote->kind), arrival->name);
}

/* By what its layers' sidecars say. */
static bool has_the_pages(const struct arrival *arrival, struct remote_manifest *here)
{
	struct cut cut = {0};
	struct err ignored; /* it is then not known to be the same */
	SCOPED_FD lock = store_lock_shared(arrival->store, &ignored);
	bool is_known = lock >= 0 &&
			!cut_open(&cut, arrival->store, &here->manifest.content, &ignored) &&
			!cut_describe(&cut, here, &ignored);

	cut_close(&cut);
	return is_known && remotes_are_alike(here, arrival->remote);
}

int arrival_check(const struct arrival *arrival, struct err *err)
{
	const struct remote_manifest *remote = arrival->remote;
	SCOPED_REMOTE_MANIFEST here = {.kind = remote->kind};

	if (remote->kind == REMOTE_SANDBOX)
		return check_sandbox(arrival, err);

	int rc = store_check_name(remote_kind_name(remote->kind), arrival->name, err);

	if (rc)
		return rc;
	if (!store_load(arrival->store, reference_of(arrival).text, &here.manifest, err) &&
	    manifests_are_copies(&here.manifest, &remote->manifest)) {
		bool is_snapshot = remote->kind == REMOTE_SNAPSHOT;

		if ((is_snapshot && !arrival->is_pinned) || has_the_pages(arrival, &here))
			return 1;
		if (is_snapshot)
			return err_set(err, EEXIST,
				       "a snapshot named %s is here, and may differ from that push "
				       "(remove it, or pick another name with --as)",
				       arrival->name);
	}
	return store_check_new_name(arrival->store, arrival->name, remote->kind == REMOTE_IMAGE,
				    err);
}

/* Settings that allow nothing. What a sandbox may reach is for this host's user to say. */
static int write_empty_network(const struct store *store, const char *id, struct err *err)
{
	SCOPED_FD fd = openat(store->dir, sandbox_file(id, SANDBOX_NETWORK).text,
			      O_WRONLY | O_CREAT | O_CLOEXEC, 0600);

	return fd < 0 || fsync(fd)
		       ? err_sys(err, errno, "cannot create a sandbox in %s", store->path)
		       : 0;
}

/* The mark comes last. Without it, the next command takes the folder for a leftover. */
static int publish_sandbox(const struct arrival *arrival, uint64_t id, struct err *err)
{
	const struct store *store = arrival->store;
	struct sandbox_record record = local_record(arrival);
	struct store_path folder = sandbox_folder(record.id);
	int rc = check_sandbox(arrival, err);
	SCOPED_FD lock = rc ? rc : sandbox_dir_create(store, &record, err);

	if (lock < 0)
		return lock;
	if ((rc = sandbox_record_update(store, &record, err)) ||
	    (record.policy.networked && (rc = write_empty_network(store, record.id, err))) ||
	    (rc = store_sync(store, folder.text, err)) ||
	    (rc = store_refer(store, sandbox_file(record.id, SANDBOX_PAUSED).text, id, false,
			      err)) ||
	    (rc = store_sync(store, folder.text, err)) ||
	    (rc = store_sync(store, "sandboxes", err)) || (rc = store_sync(store, "names", err)))
		sandbox_dir_remove(store, record.id);
	return rc;
}

/* An image replaces another of its name, as with vmm image pull. */
static int publish_by_name(const struct arrival *arrival, uint64_t id, struct err *err)
{
	enum remote_kind kind = arrival->remote->kind;
	int rc = store_check_new_name(arrival->store, arrival->name, kind == REMOTE_IMAGE, err);

	if (!rc)
		rc = store_refer(arrival->store, reference_of(arrival).text, id,
				 kind == REMOTE_IMAGE, err);
	return rc ? rc : store_sync(arrival->store, remote_kind_folder(kind), err);
}

int arrival_publish(const struct arrival *arrival, struct content *content, struct err *err)
{
	struct manifest *manifest = &arrival->remote->manifest;
	enum remote_kind kind = arrival->remote->kind;

	content_free(&manifest->content);
	manifest->content = *content;
	*content = (struct content){0};
	manifest->id = new_id();
	manifest->imported = true;
	buf_free(&manifest->boot_files);
	text_copy(manifest->name, sizeof(manifest->name),
		  kind == REMOTE_SNAPSHOT ? arrival->name : "");
	if (kind == REMOTE_IMAGE) {
		manifest->image_id = manifest->id;
		manifest->tree = 0;
		text_copy(manifest->image, sizeof(manifest->image), arrival->name);
	}

	int rc = manifest_flush(arrival->store, manifest, err);

	if (rc)
		return rc;
	return kind == REMOTE_SANDBOX ? publish_sandbox(arrival, manifest->id, err)
				      : publish_by_name(arrival, manifest->id, err);
}
