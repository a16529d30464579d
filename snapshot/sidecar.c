#include "snapshot/sidecar.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>
#include <zlib.h>

#include "vmm/base/fd.h"

#define SUM_BYTES 4

enum {
	SIDECAR_ORIGIN = 1,
	SIDECAR_CHUNKS = 2,
	SIDECAR_MAP = 3,
};

void sidecar_free(struct sidecar *sidecar)
{
	chunk_table_free(&sidecar->chunks);
	extents_free(&sidecar->map);
}

static uint32_t sum_of(struct slice bytes)
{
	return (uint32_t)crc32_z(0, bytes.data + SUM_BYTES, bytes.len - SUM_BYTES);
}

int sidecar_decode(struct sidecar *sidecar, struct slice bytes, uint64_t pages)
{
	if (bytes.len < SUM_BYTES)
		return -EBADMSG;

	struct fields in = fields_of((struct slice){bytes.data + SUM_BYTES, bytes.len - SUM_BYTES});
	int rc = chunk_table_decode(&sidecar->chunks, get_bytes(&in, SIDECAR_CHUNKS));

	sidecar->origin = get_u64(&in, SIDECAR_ORIGIN);
	if (!rc)
		rc = chunk_map_decode(&sidecar->map, get_bytes(&in, SIDECAR_MAP), &sidecar->chunks,
				      pages);
	return in.bad ? -EBADMSG : rc;
}

bool sidecar_read(const struct store *store, struct layer layer, struct sidecar *sidecar)
{
	SCOPED_BUF bytes = {0};

	*sidecar = (struct sidecar){0};
	if (!file_read(store->dir, store_id_path("layers", layer.id, SIDECAR_SUFFIX).text, &bytes,
		       MANIFEST_MAX_BYTES) &&
	    !sidecar_decode(sidecar, buf_slice(&bytes), layer.pages) &&
	    load_le32(bytes.data) == sum_of(buf_slice(&bytes)))
		return true;
	sidecar_free(sidecar);
	sidecar->origin = layer.id;
	extents_append(&sidecar->map, layer.pages, EXTENT_UNKNOWN, 0);
	return false;
}

static void encode(const struct sidecar *sidecar, struct buf *out)
{
	buf_append(out, (uint8_t[SUM_BYTES]){0}, SUM_BYTES);
	put_u64(out, SIDECAR_ORIGIN, sidecar->origin);

	size_t begun = put_begin(out, SIDECAR_CHUNKS);

	chunk_table_encode(&sidecar->chunks, out);
	put_end(out, begun);
	begun = put_begin(out, SIDECAR_MAP);
	extents_encode(&sidecar->map, out);
	put_end(out, begun);
	if (!out->failed)
		store_le32(out->data, sum_of(buf_slice(out)));
}

void sidecar_write(const struct store *store, uint64_t layer_id, uint64_t origin,
		   const struct chunk_table *chunks, const struct extent_map *map)
{
	struct store_path temporary = store_id_path("manifests", new_id(), ".tmp");
	SCOPED_SIDECAR sidecar = {.origin = origin};
	SCOPED_BUF bytes = {0};

	chunk_map_copy(&sidecar.map, map, 0, map->pages);
	chunk_map_move(&sidecar.map, chunks, &sidecar.chunks);
	encode(&sidecar, &bytes);

	/* Not flushed: one that a power cut tears fails its checksum. */
	SCOPED_FD fd =
		openat(store->dir, temporary.text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);

	if (fd < 0 || bytes.failed || map->failed || fd_write_all(fd, bytes.data, bytes.len) ||
	    renameat(store->dir, temporary.text, store->dir,
		     store_id_path("layers", layer_id, SIDECAR_SUFFIX).text))
		unlinkat(store->dir, temporary.text, 0);
}
