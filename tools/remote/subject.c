#include "tools/remote/subject.h"

#include "vmm/base/fd.h"
#include "vmm/base/text.h"
#include "vmm/client/checkpoint.h"
#include "vmm/client/limits.h"

/* The id of the manifest that has its present state. */
static int capture(struct sandbox *sandbox, uint64_t *id, struct err *err)
{
	const struct store *store = &sandbox->client->store;
	struct checkpoint checkpoint;
	int rc = -EHOSTDOWN;

	/* That is the answer of one that has paused meanwhile. */
	while (rc == -EHOSTDOWN) {
		*id = store_reference_id(store, sandbox_file(sandbox->id, SANDBOX_PAUSED).text);
		if (*id)
			return 0;
		rc = checkpoint_take(sandbox, NULL, HOLD_NONE, &checkpoint, err);
	}
	*id = checkpoint.id;
	return rc;
}

static int load_sandbox(struct sandbox *sandbox, struct remote_manifest *remote, struct err *err)
{
	struct store *store = &sandbox->client->store;
	struct sandbox_info info;
	struct usage usage;
	uint64_t id;
	int rc = sandbox_stats(sandbox, &info, &usage, err);

	/* The record is read last, so that its disk is no smaller than the checkpoint's. */
	if (rc || (rc = capture(sandbox, &id, err)) ||
	    (rc = sandbox_record_read(store, sandbox->id, &remote->record, err)))
		return rc;
	remote->record.counters = info.record.counters; /* a keeper saves them only now and then */
	remote->record.policy.waived = 0;
	remote->record.policy.leased = false;
	return store_load(store, store_id_path("manifests", id, "").text, &remote->manifest, err);
}

static int load(struct client *client, const char *text, struct remote_manifest *remote,
		char name[NAME_BYTES], struct err *err)
{
	struct store *store = &client->store;
	struct sandbox sandbox;
	bool is_sandbox = !sandbox_find(client, text, &sandbox, err);

	/* A sandbox whose name an image or snapshot has too can still be meant by its id. */
	for (enum remote_kind kind = REMOTE_IMAGE; kind <= REMOTE_SNAPSHOT; kind++) {
		struct store_path path = store_path(remote_kind_folder(kind), text);

		if ((is_sandbox && !strcmp(text, sandbox.id)) ||
		    store_check_name("image", text, err) || !store_reference_id(store, path.text))
			continue;
		remote->kind = kind;
		text_copy(name, NAME_BYTES, text);
		return store_load(store, path.text, &remote->manifest, err);
	}
	if (!is_sandbox)
		return err_set(
			err, ENOENT,
			"there is no such sandbox, snapshot or image (vmm ls, vmm snapshot ls "
			"and vmm image ls list them)");
	remote->kind = REMOTE_SANDBOX;
	text_copy(name, NAME_BYTES, sandbox.id);
	return load_sandbox(&sandbox, remote, err);
}

static void make_portable(struct manifest *manifest, const struct content *content)
{
	content_free(&manifest->content);
	content_clone(&manifest->content, content);
	for (size_t i = 0; i < manifest->content.layer_count; i++)
		manifest->content.layer[i].id = i + 1;
	manifest->id = 1;
	manifest->name[0] = manifest->boot_id[0] = '\0';
	manifest->durable = manifest->imported = false;
	buf_free(&manifest->boot_files);
}

int subject_open(struct client *client, const char *text, struct remote_manifest *remote,
		 struct cut *cut, char name[NAME_BYTES], struct err *err)
{
	SCOPED_FD lock = store_lock_shared(&client->store, err);
	int rc = lock < 0 ? lock : load(client, text, remote, name, err);

	if (rc || (rc = cut_open(cut, &client->store, &remote->manifest.content, err)))
		return rc;
	make_portable(&remote->manifest, &cut->view.content);
	return content_failed(&remote->manifest.content) ? err_sys(err, ENOMEM, "cannot read it")
							 : 0;
}
