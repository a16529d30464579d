#include "vmm/cli/catalog.h"

#include <stdlib.h>
#include <unistd.h>

#include "snapshot/collect.h"
#include "vmm/client/pool.h"

struct reading {
	struct store *store;
	const char *folder;
	struct buf entries;
};

static const char *status_of(int rc, const struct manifest *manifest)
{
	if (rc)
		return rc == -ESTALE ? "lost" : rc == -EPROTONOSUPPORT ? "too-new" : "damaged";
	return manifest->durable ? "ok" : "flushing";
}

static int add_entry(void *context, const char *name)
{
	struct reading *reading = context;
	SCOPED_MANIFEST manifest = {0};
	struct err ignored;
	int rc = store_load(reading->store, store_path(reading->folder, name).text, &manifest,
			    &ignored);
	struct catalog_entry entry = {
		.status = status_of(rc, &manifest),
		.id = manifest.id,
		.created_ns = manifest.created_ns,
		.cpus = manifest.cpus,
		.memory = manifest_bytes(&manifest, SPACE_MEMORY),
		.disk = manifest_bytes(&manifest, SPACE_DISK),
		.own_bytes = manifest.sealed_bytes,
		.total_bytes = content_data_bytes(&manifest.content),
		.ancestors = manifest.ancestors,
	};

	if (rc == -ENOENT || text_copy(entry.name, sizeof(entry.name), name))
		return 0;
	store_restore_name(entry.name);
	text_copy(entry.image, sizeof(entry.image), manifest.image);
	text_copy(entry.arch, sizeof(entry.arch), manifest.arch);
	buf_append(&reading->entries, &entry, sizeof(entry));
	if (reading->entries.failed)
		return -ENOMEM;
	manifest.ancestors = (struct buf){0};
	return 0;
}

static int oldest_first(const void *a, const void *b)
{
	const struct catalog_entry *left = a, *right = b;

	if (left->created_ns != right->created_ns)
		return left->created_ns < right->created_ns ? -1 : 1;
	return strcmp(left->name, right->name);
}

int catalog_read(struct store *store, const char *folder, struct catalog *catalog, struct err *err)
{
	struct reading reading = {store, folder, {0}};
	int rc = store_each(store, folder, add_entry, &reading);

	catalog->entry = (struct catalog_entry *)reading.entries.data;
	catalog->count = reading.entries.len / sizeof(*catalog->entry);
	if (catalog->count)
		qsort(catalog->entry, catalog->count, sizeof(*catalog->entry), oldest_first);
	return rc ? err_sys(err, rc, "cannot list %s/%s", store->path, folder) : 0;
}

void catalog_free(struct catalog *catalog)
{
	for (size_t i = 0; i < catalog->count; i++)
		buf_free(&catalog->entry[i].ancestors);
	free(catalog->entry);
}

int catalog_require(const struct store *store, const char *folder, const char *name,
		    struct err *err)
{
	int kind = (int)strlen(folder) - 1; /* the folder's name, less its "s" */

	if (!store_check_name(folder, name, err) &&
	    store_reference_id(store, store_path(folder, name).text))
		return 0;
	return err_set(err, ENOENT, "there is no %.*s %.210s (vmm %.*s ls lists them)", kind,
		       folder, name, kind, folder);
}

int catalog_remove(struct client *client, const char *folder, const struct arguments *arguments)
{
	struct store *store = &client->store;
	int status = 0;

	for (size_t i = 0; i < arguments->operands.count; i++) {
		const char *name = arguments->operands.word[i];
		struct err err;
		int rc = catalog_require(store, folder, name, &err);

		if (!rc && unlinkat(store->dir, store_path(folder, name).text, 0))
			rc = err_sys(&err, errno, "cannot remove %s", name);
		if (rc)
			status = err_report(&err);
	}
	pool_refresh(client);
	store_collect_if_free(store);
	return status;
}
