#include "tools/remote/assembly.h"

#include <stdio.h>
#include <stdlib.h>

#include "snapshot/layer.h"
#include "snapshot/sidecar.h"
#include "tools/remote/parallel.h"
#include "vmm/base/fd.h"

/* Beyond this a layer is not split in two, which leaves room for the next checkpoint's. */
#define MOST_LAYERS (CONTENT_MAX_LAYERS - 20)
/* No more fit in a manifest. */
#define MOST_EXTENTS (MANIFEST_MAX_BYTES / 12)

enum {
	IN_TWIN,
	IN_NEW_LAYER
};

struct layer_plan {
	struct extent_map needed; /* the remote's chunk map, with dead pages unknown */
	struct extent_map where;  /* IN_TWIN, IN_NEW_LAYER or zeros */
	struct layer twin;
};

static int out_of_memory(struct err *err)
{
	return err_sys(err, ENOMEM, "cannot plan its layers");
}

static int damaged(const char *how, struct err *err)
{
	return err_set(err, EBADMSG, "its manifest is damaged: %s (push it again, with --replace)",
		       how);
}

static int find_needs(const struct remote_manifest *remote, struct layer_plan *plans,
		      struct err *err)
{
	struct extent_map live[CONTENT_MAX_LAYERS] = {0};
	int rc = find_live_pages(&remote->manifest.content, live) ? out_of_memory(err) : 0;

	for (size_t i = 0; !rc && i < remote->manifest.content.layer_count; i++) {
		FOR_EACH_OVERLAP (at, &live[i], &remote->chunk_map[i]) {
			bool is_live = extent_has_data(&at.a);

			if (is_live && at.b.layer == EXTENT_UNKNOWN)
				rc = damaged("some pages are in no chunk", err);
			extents_append(&plans[i].needed, at.b.count,
				       is_live ? at.b.layer : EXTENT_UNKNOWN, at.b.file_page);
		}
		if (plans[i].needed.failed)
			rc = out_of_memory(err);
	}
	free_maps(live, CONTENT_MAX_LAYERS);
	return rc;
}

static bool agrees(const struct overlap *at)
{
	return at->a.layer == at->b.layer && at->a.file_page == at->b.file_page;
}

/* The holding that leaves the fewest pages *lacking, or -1. */
static int choose_twin(const struct holdings *holdings, uint64_t origin,
		       const struct extent_map *needed, uint64_t *lacking)
{
	int best = -1;

	*lacking = extents_data_pages(needed);
	for (size_t i = 0; *lacking && i < holdings->count; i++) {
		uint64_t count = 0;

		if (holdings->origin[i] != origin || holdings->layer[i].pages != needed->pages)
			continue;
		FOR_EACH_OVERLAP (at, needed, &holdings->map[i])
			count += extent_has_data(&at.a) && !agrees(&at) ? at.a.count : 0;
		if (count < *lacking) {
			*lacking = count;
			best = (int)i;
		}
	}
	return best;
}

/* `spare` is how many layers may still be split between a twin and a new one. */
static void plan_layer(struct assembly *assembly, size_t index, struct layer_plan *plan,
		       size_t *spare)
{
	const struct holdings *holdings = &assembly->holdings;
	const struct extent_map nothing = {0};
	uint64_t lacking;
	int twin = choose_twin(holdings, assembly->remote->origin[index], &plan->needed, &lacking);

	if (twin >= 0 && lacking && !*spare)
		twin = -1;
	*spare -= twin >= 0 && lacking;
	plan->twin = twin < 0 ? (struct layer){0} : holdings->layer[twin];
	assembly->new_layer[index] = lacking ? new_id() : 0;
	/* Zeros stay in a layer where they can, since a restore maps long runs fastest. */
	FOR_EACH_OVERLAP (at, &plan->needed, twin < 0 ? &nothing : &holdings->map[twin]) {
		uint32_t where = twin >= 0 && agrees(&at) ? IN_TWIN
				 : lacking                ? IN_NEW_LAYER
							  : EXTENT_ZERO;

		if (where == IN_NEW_LAYER && extent_has_data(&at.a))
			mask_add(&assembly->missing[at.a.layer], at.a.file_page, at.a.count);
		extents_append(&plan->where, at.a.count, where, at.a.first);
	}
}

/* Returns how many pieces that took. */
static size_t place_extent(struct assembly *assembly, enum space space, const struct extent *extent,
			   const struct layer_plan *plan)
{
	struct layer fresh = {assembly->new_layer[extent->layer], plan->where.pages};
	uint64_t end = (uint64_t)extent->file_page + extent->count;
	size_t pieces = 0;

	for (uint64_t page = extent->file_page; page < end; pieces++) {
		struct extent part = extents_at(&plan->where, page, end);

		if (extent_has_data(&part))
			content_append(&assembly->content, space, part.count,
				       part.layer == IN_TWIN ? plan->twin : fresh, page);
		else
			extents_append(&assembly->content.map[space], part.count, EXTENT_ZERO, 0);
		page += part.count;
	}
	return pieces;
}

static int compose(struct assembly *assembly, const struct layer_plan *plans, struct err *err)
{
	size_t pieces = 0;

	for (int space = 0; space < SPACE_COUNT; space++) {
		const struct extent_map *map = &assembly->remote->manifest.content.map[space];

		for (size_t i = 0; i < map->count; i++) {
			const struct extent *extent = &map->extent[i];

			if (!extent_has_data(extent))
				extents_append(&assembly->content.map[space], extent->count,
					       EXTENT_ZERO, 0);
			else if (plans[extent->layer].where.failed)
				return out_of_memory(err);
			else
				pieces += place_extent(assembly, space, extent,
						       &plans[extent->layer]);
			if (pieces > MOST_EXTENTS)
				return damaged("it has too many extents", err);
		}
	}
	return content_failed(&assembly->content) ? out_of_memory(err) : 0;
}

int assembly_plan(struct assembly *assembly, struct err *err)
{
	const struct remote_manifest *remote = assembly->remote;
	size_t layers = remote->manifest.content.layer_count, twin_count = 0;
	size_t spare = MOST_LAYERS - min_u64(layers, MOST_LAYERS);
	struct layer_plan plans[CONTENT_MAX_LAYERS] = {0};
	struct layer twins[CONTENT_MAX_LAYERS];

	assembly->missing = calloc(remote->chunks.count + 1, sizeof(struct page_mask));
	assembly->written = calloc(remote->chunks.count + 1, sizeof(struct page_mask));

	int rc = assembly->missing && assembly->written ? find_needs(remote, plans, err)
							: out_of_memory(err);

	if (!rc)
		holdings_find(&assembly->holdings, assembly->staging->store, remote,
			      assembly->transfer);
	for (size_t i = 0; !rc && i < layers; i++) {
		plan_layer(assembly, i, &plans[i], &spare);
		if (plans[i].twin.id)
			twins[twin_count++] = plans[i].twin;
	}
	if (!rc)
		rc = compose(assembly, plans, err);
	for (size_t i = 0; i < layers; i++) {
		extents_free(&plans[i].needed);
		extents_free(&plans[i].where);
	}
	return rc || !twin_count ? rc : staging_pin(assembly->staging, twins, twin_count, err);
}

static void write_sidecar(const struct assembly *assembly, size_t layer)
{
	const struct remote_manifest *remote = assembly->remote;
	struct extent_map map = {0};

	for (size_t i = 0; i < remote->chunk_map[layer].count; i++) {
		const struct extent *part = &remote->chunk_map[layer].extent[i];

		for (uint32_t done = 0, count = part->count; done < part->count; done += count) {
			bool is_known = true;

			if (extent_has_data(part))
				count = mask_span(&assembly->written[part->layer],
						  part->file_page + done, part->count - done,
						  &is_known);
			extents_append(&map, count, is_known ? part->layer : EXTENT_UNKNOWN,
				       part->file_page + done);
		}
	}
	sidecar_write(assembly->staging->store, assembly->new_layer[layer], remote->origin[layer],
		      &remote->chunks, &map);
	extents_free(&map);
}

static int flush_one(void *context, size_t index, struct err *err)
{
	const struct assembly *assembly = context;

	return layer_flush(assembly->staging->store, assembly->content.layer[index], err);
}

int assembly_deliver(struct assembly *assembly, struct err *err)
{
	const struct store *store = assembly->staging->store;

	for (size_t i = 0; i < assembly->fd_count; i++) {
		if (!assembly->new_layer[i])
			continue;
		fd_close(&assembly->fd[i]);
		if (renameat(store->dir, staging_layer(assembly->staging, i).text, store->dir,
			     store_id_path("layers", assembly->new_layer[i], "").text))
			return err_sys(err, errno, "cannot add a layer to %s", store->path);
		write_sidecar(assembly, i);
	}
	/* All at once, so that their checksums share the file system's commits. */
	return parallel_each(assembly->content.layer_count, TRANSFER_THREADS, flush_one, assembly,
			     err);
}

void assembly_free(struct assembly *assembly)
{
	while (assembly->fd_count)
		fd_close(&assembly->fd[--assembly->fd_count]);
	holdings_free(&assembly->holdings);
	content_free(&assembly->content);
	free(assembly->missing);
	free(assembly->written);
}
