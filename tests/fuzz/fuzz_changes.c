/* What a keeper reads from its monitor after a checkpoint: the list of changed pages. */
#include "tests/fuzz/sample.h"

enum {
	SEALED_PAGES = 1,
	CHANGES
};

void fuzz_one(struct slice input)
{
	struct fields in = fields_of(input);
	struct layer sealed = {3, get_u64_max(&in, SEALED_PAGES, UINT32_MAX)};
	struct content parent = {0}, next = {0};
	struct extent_map changes;

	if (extents_decode(&changes, get_bytes(&in, CHANGES)))
		return;
	sample_content(&parent);
	for (int space = 0; space < SPACE_WRITABLE_COUNT; space++) {
		if (!content_apply(&next, space, &parent, &changes, sealed))
			check(content_is_sound(&next) && next.map[space].pages == changes.pages &&
			      changes.pages >= parent.map[space].pages);
		content_free(&next);
	}
	content_free(&parent);
	extents_free(&changes);
}

static void seed_changes(uint64_t pages)
{
	struct extent_map changes = {0};
	struct buf seed = {0};

	extents_append(&changes, 2, EXTENT_UNCHANGED, 0);
	extents_append(&changes, 3, 0, 1);
	extents_append(&changes, 1, EXTENT_ZERO, 0);
	extents_append(&changes, pages - changes.pages, EXTENT_UNCHANGED, 0);
	put_u64(&seed, SEALED_PAGES, 4);
	IN_FIELD (&seed, CHANGES)
		extents_encode(&changes, &seed);
	extents_free(&changes);
	seed_add(&seed);
}

void fuzz_seeds(void)
{
	seed_changes(16);
	seed_changes(MIN_MEMORY / PAGE_BYTES);
}
