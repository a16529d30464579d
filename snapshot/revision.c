#include "snapshot/revision.h"

#include "vmm/base/fd.h"

int revision_begin(struct revision *revision, struct store *store, uint64_t id, struct err *err)
{
	*revision = (struct revision){.store_lock = store_lock_shared(store, err), .turn = -1};
	if (revision->store_lock < 0)
		return revision->store_lock;
	revision->turn = store_lock_manifest(store, id, err);
	if (revision->turn < 0)
		return revision->turn;
	return store_load(store, store_id_path("manifests", id, "").text, &revision->manifest, err);
}

void revision_end(struct revision *revision)
{
	manifest_free(&revision->manifest);
	fd_close(&revision->turn);
	fd_close(&revision->store_lock);
}

static void replace_list(struct buf *list, const struct buf *with)
{
	if (with->len && !with->failed) {
		list->len = 0;
		buf_append(list, with->data, with->len);
	}
}

int snapshot_note_working_set(struct store *store, uint64_t id, const struct working_set *set,
			      struct err *err)
{
	SCOPED_REVISION revision;
	struct working_set *stored = &revision.manifest.working_set;
	int rc = revision_begin(&revision, store, id, err);

	/* Of clones that started together, the first to finish teaches it. */
	if (rc || stored->learned.len)
		return rc;
	replace_list(&stored->read, &set->read);
	replace_list(&stored->written, &set->written);
	replace_list(&stored->learned, &set->learned);
	return store_replace(store, &revision.manifest, err);
}
