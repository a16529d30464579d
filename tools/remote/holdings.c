#include "tools/remote/holdings.h"

#include <unistd.h>

#include "snapshot/collect.h"
#include "snapshot/layer.h"
#include "snapshot/sidecar.h"
#include "tools/remote/cut.h"
#include "vmm/base/fd.h"

struct search {
	struct holdings *holdings;
	struct store *store;
	const struct remote_manifest *remote;
	struct transfer *transfer;
	struct chunk_table seen; /* ids of manifests and layers, in place of hashes */
	bool has_kept_copy;
};

void holdings_free(struct holdings *holdings)
{
	for (size_t i = 0; i < holdings->count; i++)
		fd_close(&holdings->fd[i]);
	free_maps(holdings->map, holdings->count);
	holdings->count = 0;
}

/* What was passed over in passing gets a second look as a relative. */
static bool is_first_sight(struct search *search, uint64_t id, bool is_related)
{
	uint32_t count = search->seen.count;
	struct chunk key = {.pages = is_related};

	store_le64(key.hash, id);
	return chunk_table_add(&search->seen, &key) == count;
}

/* Layers keep their size from host to host. */
static bool has_a_wanted_size(const struct search *search, struct layer layer)
{
	const struct content *wanted = &search->remote->manifest.content;

	for (size_t i = 0; i < wanted->layer_count; i++)
		if (wanted->layer[i].pages == layer.pages)
			return true;
	return false;
}

static bool is_a_wanted_origin(const struct search *search, uint64_t origin)
{
	for (size_t i = 0; i < search->remote->manifest.content.layer_count; i++)
		if (search->remote->origin[i] == origin)
			return true;
	return false;
}

/* Returns whether it has a page that is of use. */
static bool translate(struct extent_map *to, const struct sidecar *sidecar,
		      const struct chunk_table *wanted)
{
	for (size_t i = 0; i < sidecar->map.count; i++) {
		const struct extent *part = &sidecar->map.extent[i];
		uint32_t chunk =
			extent_has_data(part)
				? chunk_table_find(wanted, &sidecar->chunks.chunk[part->layer])
				: part->layer;

		extents_append(to, part->count, chunk, part->file_page);
	}
	return !to->failed && extents_data_pages(to);
}

static void consider_layer(struct search *search, struct layer layer, bool is_related)
{
	struct holdings *holdings = search->holdings;
	size_t next = holdings->count;
	SCOPED_SIDECAR sidecar = {0};
	struct err ignored; /* its pages are downloaded */

	for (size_t i = 0; i < next; i++)
		if (holdings->layer[i].id == layer.id)
			return;
	if (sidecar_read(search->store, layer, &sidecar) && next < MOST_HOLDINGS &&
	    (is_related || is_a_wanted_origin(search, sidecar.origin)) &&
	    translate(&holdings->map[next], &sidecar, &search->remote->chunks) &&
	    (holdings->fd[next] = layer_open(search->store, layer, &ignored)) >= 0) {
		holdings->layer[next] = layer;
		holdings->origin[next] = sidecar.origin;
		holdings->count++;
	} else if (next < MOST_HOLDINGS) {
		extents_free(&holdings->map[next]);
	}
}

/* An image that was imported here too has the same chunks, and hashing beats downloading. */
static void cut_if_lookalike(struct search *search, const struct content *image)
{
	struct cut cut = {0};
	struct err ignored; /* its pages are downloaded */
	bool is_lookalike = false;

	for (size_t i = 0; i < image->layer_count; i++)
		is_lookalike |=
			has_a_wanted_size(search, image->layer[i]) &&
			faccessat(search->store->dir,
				  store_id_path("layers", image->layer[i].id, SIDECAR_SUFFIX).text,
				  F_OK, 0);
	if (is_lookalike && !cut_open(&cut, search->store, image, &ignored))
		ignore_failure(
			cut_layers(&cut, &(struct chunk_table){0}, search->transfer, &ignored));
	cut_close(&cut);
}

static bool is_in(const char *path, const char *folder)
{
	return !strncmp(path, folder, strlen(folder));
}

static void consider(struct search *search, const char *path, bool is_own)
{
	bool is_image = is_in(path, "images/");
	SCOPED_MANIFEST manifest = {0};
	struct err ignored; /* its pages are downloaded */

	if (!is_first_sight(search, store_reference_id(search->store, path), is_image) ||
	    store_load(search->store, path, &manifest, &ignored))
		return;

	const struct content *content = &manifest.content;
	/* These may have the pages in other layers, after a compaction on either side. */
	bool is_related =
		is_own || is_image ||
		(is_in(path, "snapshots/") && manifest.tree == search->remote->manifest.tree);

	if (is_image)
		cut_if_lookalike(search, content);
	for (size_t i = 0; i < content->layer_count; i++)
		if ((is_related || has_a_wanted_size(search, content->layer[i])) &&
		    is_first_sight(search, content->layer[i].id, is_related))
			consider_layer(search, content->layer[i], is_related);
}

static int consider_reference(void *context, const char *path)
{
	struct search *search = context;

	/* There may be thousands, and what it has in common with them is in its own copy too. */
	if (!search->has_kept_copy || !(is_in(path, KEPT_FOLDER) || is_in(path, "sandboxes/")))
		consider(search, path, false);
	return 0;
}

static bool have_every_origin(const struct holdings *holdings, const struct remote_manifest *remote)
{
	for (size_t layer = 0; layer < remote->manifest.content.layer_count; layer++) {
		size_t i = 0;

		while (i < holdings->count && holdings->origin[i] != remote->origin[layer])
			i++;
		if (i == holdings->count && extents_data_pages(&remote->chunk_map[layer]))
			return false;
	}
	return true;
}

void holdings_find(struct holdings *holdings, struct store *store,
		   const struct remote_manifest *remote, struct transfer *transfer)
{
	struct search search = {holdings, store, remote, transfer, {0}, false};

	if (remote->kind == REMOTE_SANDBOX)
		consider(&search, store_path(KEPT_FOLDER, remote->record.id).text, true);
	search.has_kept_copy = holdings->count;
	if (!have_every_origin(holdings, remote))
		store_each_reference(store, consider_reference, &search);
	chunk_table_free(&search.seen);
}
