/* A remote manifest that is accepted can be turned into places, and written and read again. */
#include "tests/fuzz/sample.h"
#include "tools/remote/pieces.h"
#include "tools/remote/remote_manifest.h"

static void check_places(const struct remote_manifest *remote)
{
	const struct content *content = &remote->manifest.content;
	struct extent_map live[CONTENT_MAX_LAYERS] = {0};
	struct places places;

	check(!find_live_pages(content, live));
	for (size_t i = 0; i < content->layer_count; i++) {
		uint64_t pages = 0;

		FOR_EACH_OVERLAP (at, &live[i], &remote->chunk_map[i])
			pages += at.a.count;
		check(pages == content->layer[i].pages);
	}
	check(!places_init(&places, remote->chunk_map, content->layer_count, remote->chunks.count));
	for (uint32_t chunk = 0; chunk < remote->chunks.count; chunk++) {
		for (size_t i = places.start[chunk]; i < places.start[chunk + 1]; i++) {
			const struct place *place = &places.place[i];
			struct page_mask mask = {0};

			mask_add(&mask, place->chunk_page, place->count);
			check(mask_count(&mask) == place->count);
			check(range_fits(place->chunk_page, place->count,
					 remote->chunks.chunk[chunk].pages));
			check(range_fits(place->file_page, place->count,
					 content->layer[place->file].pages));
		}
	}
	places_free(&places);
	free_maps(live, CONTENT_MAX_LAYERS);
}

void fuzz_one(struct slice input)
{
	SCOPED_REMOTE_MANIFEST remote = {0};
	SCOPED_REMOTE_MANIFEST again = {0};
	SCOPED_BUF bytes = {0};
	struct err err;

	if (!remote_manifest_unpack(input, &bytes, &err))
		input = buf_slice(&bytes);
	if (remote_manifest_parse(&remote, input, &err))
		return;
	check(remote.kind != REMOTE_SANDBOX || sandbox_is_id(remote.record.id));
	check(!strchr(remote.record.name, '/'));
	check_places(&remote);
	bytes.len = 0;
	remote_manifest_encode(&remote, &bytes);
	check(!remote_manifest_decode(&again, buf_slice(&bytes), &err));
	check(again.chunks.count == remote.chunks.count);
}

void fuzz_seeds(void)
{
	SCOPED_REMOTE_MANIFEST remote = {
		.kind = REMOTE_SANDBOX,
		.manifest = {.id = 1, .cpus = 1},
		.record = {"0123456789ab", "box", "image", .cpus = 1, .memory = MIN_MEMORY,
			   .disk = GIB},
	};
	SCOPED_REMOTE_MANIFEST parsed = {0};
	struct buf packed = {0}, body = {0};
	struct err err;

	put_u64(&remote.manifest.machine, 1, 1);
	sample_content(&remote.manifest.content);
	extents_append(&remote.chunk_map[0], 1, EXTENT_UNKNOWN, 0);
	extents_append(&remote.chunk_map[0], 6,
		       chunk_table_add(&remote.chunks, &(struct chunk){{1}, CHUNK_MAX_PAGES}), 60);
	extents_append(&remote.chunk_map[0], 1, EXTENT_ZERO, 0);
	extents_append(&remote.chunk_map[1], 2,
		       chunk_table_add(&remote.chunks, &(struct chunk){{2}, 2}), 0);
	remote_manifest_encode(&remote, &packed);
	check(!remote_manifest_unpack(buf_slice(&packed), &body, &err));
	check(!remote_manifest_parse(&parsed, buf_slice(&body), &err));
	seed_add(&packed);
	seed_add(&body);
}
