#include "snapshot/compact.h"

#include <unistd.h>

#include "snapshot/flush.h"
#include "snapshot/layer.h"
#include "snapshot/restore.h"
#include "snapshot/revision.h"
#include "snapshot/sidecar.h"
#include "vmm/base/fd.h"

#define MANY_LAYERS 16
#define MOST_LAYERS_KEPT 8
/* Mappings made plus pages copied by a restore. Each costs about as much as a page fault. */
#define MANY_PIECES 400
/* Memory extents shorter than this are rewritten, along with the short gaps between them. */
#define SHORT_EXTENT 32
#define COPY_PAGES 256

bool content_has_many_layers(const struct content *content)
{
	return content->layer_count > MANY_LAYERS &&
	       content->layer_count > MANY_LAYERS + content_count_layers(content, SPACE_ATTACHED);
}

bool content_is_scattered(const struct content *content)
{
	const struct extent_map *map = &content->map[SPACE_MEMORY];
	uint64_t pieces = 0, fixable = 0;

	for (size_t i = 0; i < map->count; i++) {
		const struct extent *extent = &map->extent[i];

		if (!extent_has_data(extent))
			continue;
		pieces += extent->count < RESTORE_SHORTEST_MAPPING ? extent->count : 1;
		fixable += extent->count < SHORT_EXTENT;
	}
	/* A large guest has many long runs however it is written, and rewriting would not help. */
	return pieces > MANY_PIECES && fixable > pieces / 4;
}

/*
 * Keeps a layer only if it outweighs all smaller ones together. Sizes then at least double from
 * one kept layer to the next, and a page is rewritten only a logarithmic number of times.
 */
static void choose_layers(const struct content *content, bool *kept)
{
	uint64_t used[CONTENT_MAX_LAYERS] = {0};
	uint64_t rest = 0;

	for (int space = 0; space < SPACE_WRITABLE_COUNT; space++) {
		const struct extent_map *map = &content->map[space];

		rest += extents_data_pages(map);
		for (size_t i = 0; i < map->count; i++)
			if (extent_has_data(&map->extent[i]))
				used[map->extent[i].layer] += map->extent[i].count;
	}
	for (int count = 0; count < MOST_LAYERS_KEPT; count++) {
		size_t largest = 0;

		for (size_t i = 1; i < content->layer_count; i++)
			largest = used[i] > used[largest] ? i : largest;
		rest -= used[largest];
		/* The very largest, most often the image, is shared with others and always stays.
		 */
		if (count && used[largest] <= rest)
			return;
		kept[largest] = true;
		used[largest] = 0;
	}
}

struct rewrite {
	const struct store *store;
	struct view from;
	struct content *to;
	struct layer layer;
	int fd;
	uint8_t *chunk;
	struct sidecar sidecar;                      /* of the new layer */
	struct extent_map known[CONTENT_MAX_LAYERS]; /* those of the old ones, on the same table */
};

/* So that a push knows the pages again in their new place. */
static void carry_chunks_over(struct rewrite *rewrite, const struct extent *extent)
{
	struct extent_map *to = &rewrite->sidecar.map;

	if (!extent_has_data(extent)) {
		extents_append(to, extent->count, EXTENT_ZERO, 0);
		return;
	}

	struct extent_map *from = &rewrite->known[extent->layer];

	if (!from->pages) {
		SCOPED_SIDECAR old;

		sidecar_read(rewrite->store, rewrite->from.content.layer[extent->layer], &old);
		chunk_map_copy(from, &old.map, 0, old.map.pages);
		chunk_map_move(from, &old.chunks, &rewrite->sidecar.chunks);
	}
	chunk_map_copy(to, from, extent->file_page, extent->count);
}

static void finish_sidecar(struct rewrite *rewrite, bool is_wanted)
{
	const struct sidecar *sidecar = &rewrite->sidecar;

	if (is_wanted && sidecar->chunks.count)
		sidecar_write(rewrite->store, rewrite->layer.id, rewrite->layer.id,
			      &sidecar->chunks, &sidecar->map);
	sidecar_free(&rewrite->sidecar);
	for (size_t i = 0; i < CONTENT_MAX_LAYERS; i++)
		extents_free(&rewrite->known[i]);
}

static int rewrite_extent(struct rewrite *rewrite, enum space space, const struct extent *extent)
{
	content_append(rewrite->to, space, extent->count, rewrite->layer, rewrite->layer.pages);
	carry_chunks_over(rewrite, extent);
	for (uint64_t page = extent->first; page < extent_end(extent); page += COPY_PAGES) {
		uint64_t count = min_u64(COPY_PAGES, extent_end(extent) - page);
		int rc = view_read(&rewrite->from, space, page, count, rewrite->chunk);

		if (!rc)
			rc = layer_write(rewrite->fd, rewrite->layer.pages, rewrite->chunk, count);
		if (rc)
			return rc;
		rewrite->layer.pages += count;
	}
	return 0;
}

static int rewrite_all(struct rewrite *rewrite)
{
	const struct content *from = &rewrite->from.content;
	bool kept[CONTENT_MAX_LAYERS] = {false};
	int rc = 0;

	choose_layers(from, kept);
	for (int space = 0; space < SPACE_WRITABLE_COUNT; space++) {
		for (size_t i = 0; !rc && i < from->map[space].count; i++) {
			const struct extent *extent = &from->map[space].extent[i];

			if ((extent_has_data(extent) && !kept[extent->layer]) ||
			    (space == SPACE_MEMORY && extent->count < SHORT_EXTENT))
				rc = rewrite_extent(rewrite, space, extent);
			else
				content_copy(rewrite->to, space, from, extent_end(extent));
		}
	}
	/* Attached images are shared, and stay where they are. */
	content_copy(rewrite->to, SPACE_ATTACHED, from, from->map[SPACE_ATTACHED].pages);

	int index = content_find_layer(rewrite->to, rewrite->layer.id);

	if (index >= 0)
		rewrite->to->layer[index] = rewrite->layer;
	if (!rc && content_failed(rewrite->to))
		rc = -ENOMEM;
	if (!rc && ftruncate(rewrite->fd, (off_t)(rewrite->layer.pages * PAGE_BYTES)))
		rc = -errno;
	return rc;
}

static int compact(struct store *store, struct manifest *manifest, struct err *err)
{
	SCOPED_BUF chunk = {0};
	struct rewrite rewrite = {
		.store = store,
		.to = &manifest->content,
		.layer.id = new_id(),
		.fd = -1,
		.chunk = buf_reserve(&chunk, COPY_PAGES * PAGE_BYTES),
	};
	int rc = view_open(&rewrite.from, store, &manifest->content, err);

	content_free(&manifest->content);
	if (!rc && (rewrite.fd = layer_create(store, rewrite.layer.id, err)) < 0)
		rc = rewrite.fd;
	if (!rc && (rc = rewrite.chunk ? rewrite_all(&rewrite) : -ENOMEM)) {
		err_sys(err, rc, "cannot compact a snapshot in %s", store->path);
		layer_remove(store, rewrite.layer.id);
	}
	finish_sidecar(&rewrite, !rc);
	fd_close(&rewrite.fd);
	view_close(&rewrite.from);
	/* From here a failure leaves the layer to collection: the manifest may be in place. */
	if (rc)
		return rc;
	return manifest->durable ? manifest_flush(store, manifest, err)
				 : store_replace(store, manifest, err);
}

int snapshot_compact(struct store *store, uint64_t id, struct err *err)
{
	SCOPED_REVISION revision;
	const struct content *content = &revision.manifest.content;
	int rc = revision_begin(&revision, store, id, err);

	if (rc || (!content_has_many_layers(content) && !content_is_scattered(content)))
		return rc;
	return compact(store, &revision.manifest, err);
}
