#include "snapshot/flush.h"

#include "snapshot/layer.h"
#include "snapshot/revision.h"

int manifest_flush(const struct store *store, struct manifest *manifest, struct err *err)
{
	int rc = 0;

	for (size_t i = 0; !rc && i < manifest->content.layer_count; i++)
		rc = layer_flush(store, manifest->content.layer[i], err);
	if (!rc)
		rc = store_sync(store, "layers", err);
	if (rc)
		return rc;
	manifest->durable = true;
	return store_replace(store, manifest, err);
}

int snapshot_flush(struct store *store, uint64_t id, struct err *err)
{
	SCOPED_REVISION revision;
	struct manifest *manifest = &revision.manifest;
	int rc = revision_begin(&revision, store, id, err);

	if (!rc && !manifest->durable)
		rc = manifest_flush(store, manifest, err);
	if (!rc && (manifest->name[0] || manifest->boot_files.len))
		rc = store_sync(store, manifest->name[0] ? "snapshots" : "templates", err);
	return rc ? rc : store_sync(store, ".", err);
}
