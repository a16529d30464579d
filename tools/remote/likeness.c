#include "tools/remote/likeness.h"

/* The run from `page` on, with a chunk's index in place of a layer's. */
static struct extent locate(const struct remote_manifest *remote, int space, uint64_t page)
{
	const struct extent_map *map = &remote->manifest.content.map[space];
	struct extent run = extents_at(map, page, map->pages);

	if (!extent_has_data(&run))
		return run;
	return extents_at(&remote->chunk_map[run.layer], run.file_page,
			  (uint64_t)run.file_page + run.count);
}

static bool have_same_pages(const struct remote_manifest *a, const struct remote_manifest *b,
			    int space)
{
	uint64_t pages = a->manifest.content.map[space].pages;
	bool same = pages == b->manifest.content.map[space].pages;

	for (uint64_t page = 0; same && page < pages;) {
		struct extent one = locate(a, space, page), other = locate(b, space, page);

		if (extent_has_data(&one) && extent_has_data(&other))
			same = one.file_page == other.file_page &&
			       chunk_table_find(&b->chunks, &a->chunks.chunk[one.layer]) ==
				       other.layer;
		else
			same = one.layer == EXTENT_ZERO && other.layer == EXTENT_ZERO;
		page += min_u64(one.count, other.count);
	}
	return same;
}

static bool are_equal(const struct buf *a, const struct buf *b)
{
	return slices_equal(buf_slice(a), buf_slice(b));
}

bool remotes_are_alike(const struct remote_manifest *a, const struct remote_manifest *b)
{
	const struct manifest *one = &a->manifest, *other = &b->manifest;
	bool same = a->kind == b->kind && one->cpus == other->cpus &&
		    !strcmp(one->arch, other->arch) && are_equal(&one->config, &other->config) &&
		    are_equal(&one->machine, &other->machine) &&
		    are_equal(&one->attachments, &other->attachments);

	for (int space = 0; same && space < SPACE_COUNT; space++)
		same = have_same_pages(a, b, space);
	return same;
}
