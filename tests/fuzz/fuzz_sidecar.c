/* A sidecar that is accepted describes each page of its layer once, and inside a chunk. */
#include "snapshot/sidecar.h"
#include "tests/fuzz/fuzz.h"

#define LAYER_PAGES 300

void fuzz_one(struct slice input)
{
	SCOPED_SIDECAR sidecar = {0};
	SCOPED_SIDECAR moved = {0};
	SCOPED_BUF bytes = {0};

	append(&bytes, 0, 4); /* in place of the checksum */
	buf_append(&bytes, input.data, input.len);
	if (sidecar_decode(&sidecar, buf_slice(&bytes), LAYER_PAGES))
		return;
	chunk_map_copy(&moved.map, &sidecar.map, 0, LAYER_PAGES);
	chunk_map_move(&moved.map, &sidecar.chunks, &moved.chunks);
	for (uint64_t page = 0; page < LAYER_PAGES; page++) {
		struct extent old = extents_at(&sidecar.map, page, page + 1);
		struct extent new = extents_at(&moved.map, page, page + 1);

		if (!extent_has_data(&old)) {
			check(new.layer == old.layer);
			continue;
		}
		check(chunk_table_find(&sidecar.chunks, &moved.chunks.chunk[new.layer]) ==
		      old.layer);
		check(new.file_page ==
		      old.file_page &&new.file_page < moved.chunks.chunk[new.layer].pages);
	}
}

void fuzz_seeds(void)
{
	SCOPED_SIDECAR sidecar = {0};
	struct buf seed = {0};

	for (uint8_t i = 0; i < 20; i++)
		extents_append(&sidecar.map, 10,
			       chunk_table_add(&sidecar.chunks, &(struct chunk){{i}, 10U + i}), i);
	extents_append(&sidecar.map, 50, EXTENT_ZERO, 0);
	extents_append(&sidecar.map, 50, EXTENT_UNKNOWN, 0);
	put_u64(&seed, 1, 7);
	IN_FIELD (&seed, 2)
		chunk_table_encode(&sidecar.chunks, &seed);
	IN_FIELD (&seed, 3)
		extents_encode(&sidecar.map, &seed);
	seed_add(&seed);
}
