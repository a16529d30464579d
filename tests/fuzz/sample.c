#include "tests/fuzz/sample.h"

#include <zlib.h>

#define HEADER_BYTES 16

void sample_content(struct content *content)
{
	const struct layer first = {1, 8}, second = {2, 2};
	struct extent_map *memory = &content->map[SPACE_MEMORY];

	content_append(content, SPACE_MEMORY, 4, first, 1);
	content_append(content, SPACE_MEMORY, 1, second, 0);
	content_append(content, SPACE_MEMORY, 1, first, 6);
	extents_append(memory, MIN_MEMORY / PAGE_BYTES - memory->pages, EXTENT_ZERO, 0);
	content_append(content, SPACE_DISK, 1, second, 1);
	extents_append(&content->map[SPACE_DISK], 15, EXTENT_ZERO, 0);
}

void sample_manifest_body(struct buf *out)
{
	SCOPED_MANIFEST manifest = {.id = 1,
				    .tree = 2,
				    .cpus = 1,
				    .name = "sample",
				    .image = "image",
				    .arch = "x86_64"};
	SCOPED_BUF encoded = {0};

	append(&manifest.ancestors, 3, 8);
	put_u64(&manifest.machine, 1, 1);
	sample_content(&manifest.content);
	manifest_encode(&manifest, &encoded);
	buf_append(out, encoded.data + HEADER_BYTES, encoded.len - HEADER_BYTES);
}

void manifest_from_body(struct slice body, struct buf *out)
{
	buf_append(out, "vmm-snap", 8);
	append(out, MANIFEST_VERSION, 4);
	append(out, crc32_z(0, body.data, body.len), 4);
	buf_append(out, body.data, body.len);
}
