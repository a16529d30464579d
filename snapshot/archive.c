#include "snapshot/archive.h"

#include <inttypes.h>
#include <unistd.h>

#include "snapshot/flush.h"
#include "snapshot/gzip_stream.h"
#include "snapshot/layer.h"
#include "snapshot/view.h"
#include "vmm/base/fd.h"
#include "vmm/base/text.h"

#define MAGIC "vmm-pack"
#define MAGIC_BYTES 8
#define HEADER_BYTES 12 /* the magic and a u32 version, uncompressed */
#define CHUNK_PAGES 256

struct transfer {
	const struct archive *archive;
	struct gzip_stream gzip;
	uint8_t *chunk;
	uint64_t done, total;
};

static void count_pages(struct transfer *transfer, uint64_t pages)
{
	transfer->done += pages * PAGE_BYTES;
	if (transfer->archive->progress)
		transfer->archive->progress(transfer->archive->context, transfer->done,
					    transfer->total);
}

/* The same extents, with each space's data packed in order into one new layer. */
static void pack(struct content *packed, const struct content *content)
{
	for (int space = 0; space < SPACE_COUNT; space++) {
		const struct extent_map *map = &content->map[space];
		struct layer layer = {new_id(), extents_data_pages(map)};
		uint64_t stored = 0;

		for (size_t i = 0; i < map->count; i++) {
			const struct extent *extent = &map->extent[i];

			if (extent_has_data(extent))
				content_append(packed, space, extent->count, layer, stored);
			else
				extents_append(&packed->map[space], extent->count, EXTENT_ZERO, 0);
			stored += extent_has_data(extent) ? extent->count : 0;
		}
	}
}

static void repack(struct manifest *manifest)
{
	struct content packed = {0};

	pack(&packed, &manifest->content);
	content_free(&manifest->content);
	manifest->content = packed;
}

static int write_pages(struct transfer *transfer, const struct view *view, enum space space)
{
	const struct extent_map *map = &view->content.map[space];

	for (uint64_t page = 0; page < map->pages;) {
		struct extent part = extents_at(map, page, UINT32_MAX);

		if (extent_has_data(&part)) {
			part.count = (uint32_t)min_u64(part.count, CHUNK_PAGES);

			int rc = view_read(view, space, page, part.count, transfer->chunk);

			if (rc || (rc = gzip_write(&transfer->gzip, transfer->chunk,
						   part.count * PAGE_BYTES)))
				return rc;
			count_pages(transfer, part.count);
		}
		page += part.count;
	}
	return 0;
}

static int write_archive(const struct archive *to, struct manifest *manifest,
			 const struct view *view)
{
	uint8_t header[HEADER_BYTES] = MAGIC, length[4];
	SCOPED_BUF encoded = {0};
	SCOPED_BUF chunk = {0};
	struct transfer transfer = {
		.archive = to,
		.chunk = buf_reserve(&chunk, CHUNK_PAGES * PAGE_BYTES),
		.total = content_data_bytes(&view->content),
	};

	repack(manifest);
	manifest->boot_id[0] = '\0';
	buf_free(&manifest->working_set.learned); /* an export does not change with use */
	manifest_encode(manifest, &encoded);
	store_le32(header + MAGIC_BYTES, ARCHIVE_VERSION);
	store_le32(length, (uint32_t)encoded.len);

	int rc = encoded.failed || chunk.failed ? -ENOMEM : gzip_open(&transfer.gzip, to->fd, true);

	if (rc)
		return rc;
	if (!(rc = fd_write_all(to->fd, header, sizeof(header))) &&
	    !(rc = gzip_write(&transfer.gzip, length, sizeof(length))))
		rc = gzip_write(&transfer.gzip, encoded.data, encoded.len);
	for (int space = 0; !rc && space < SPACE_COUNT; space++)
		rc = write_pages(&transfer, view, space);
	if (!rc)
		rc = gzip_finish(&transfer.gzip);
	gzip_close(&transfer.gzip);
	return rc;
}

int archive_export(struct store *store, const char *name, const struct archive *to, struct err *err)
{
	SCOPED_FD lock = store_lock_shared(store, err);
	SCOPED_MANIFEST manifest = {0};
	struct view view = {0};
	int rc = lock < 0 ? lock
			  : store_load(store, store_path("snapshots", name).text, &manifest, err);

	/* Or the export's own checksum would vouch for damage. */
	for (size_t i = 0; !rc && i < manifest.content.layer_count; i++)
		rc = layer_verify(store, manifest.content.layer[i], err);
	if (!rc)
		rc = view_open(&view, store, &manifest.content, err);
	fd_close(&lock);
	if (!rc && (rc = write_archive(to, &manifest, &view)))
		err_sys(err, rc, "cannot write it");
	view_close(&view);
	return rc;
}

static int explain_input(int rc, struct err *err)
{
	if (rc == -ENODATA)
		return err_set(err, EBADMSG, "the file is truncated (copy or export it again)");
	if (rc == -EBADMSG)
		return err_set(err, rc, "the file is damaged (copy or export it again)");
	return rc ? err_sys(err, rc, "cannot read it") : 0;
}

static int read_header(int fd, struct err *err)
{
	uint8_t header[HEADER_BYTES];
	size_t len = 0;

	for (ssize_t n = 1; n && len<sizeof(header); len += n> 0 ? (size_t)n : 0)
		if ((n = read(fd, header + len, sizeof(header) - len)) < 0 && errno != EINTR)
			return explain_input(-errno, err);
	if (memcmp(header, MAGIC, min_u64(len, MAGIC_BYTES)) != 0)
		return err_set(err, EBADMSG, "it is not a file from vmm snapshot export");
	if (len < sizeof(header))
		return explain_input(-ENODATA, err);

	uint32_t version = load_le32(header + MAGIC_BYTES);

	if (version > ARCHIVE_VERSION)
		return err_set(err, EPROTONOSUPPORT,
			       "its format is version %" PRIu32
			       ", newer than this vmm's %d (upgrade vmm)",
			       version, ARCHIVE_VERSION);
	return explain_input(version ? 0 : -EBADMSG, err);
}

static int read_manifest(struct transfer *transfer, struct manifest *manifest, struct err *err)
{
	SCOPED_BUF encoded = {0};
	uint8_t length[4] = {0};
	int rc = gzip_read(&transfer->gzip, length, sizeof(length));
	size_t len = load_le32(length);

	if (!rc && len > MANIFEST_MAX_BYTES)
		rc = -EBADMSG;
	if (!rc)
		rc = buf_reserve(&encoded, len) ? gzip_read(&transfer->gzip, encoded.data, len)
						: -ENOMEM;
	if (rc)
		return explain_input(rc, err);
	rc = manifest_decode(manifest, (struct slice){encoded.data, len}, err);
	if (!rc && !manifest->machine.len)
		rc = explain_input(-EBADMSG, err);
	if (rc)
		return rc;

	/* Fresh ids, so that a file can never name or replace what the store already holds. */
	repack(manifest);
	manifest->id = new_id();
	manifest->imported = true;
	manifest->sealed_bytes = transfer->total = content_data_bytes(&manifest->content);
	buf_free(&manifest->boot_files);
	return 0;
}

static int read_layer(struct transfer *transfer, const struct store *store, struct layer layer,
		      struct err *err)
{
	SCOPED_FD fd = layer_create(store, layer.id, err);
	int rc = 0;

	if (fd < 0)
		return fd;
	for (uint64_t page = 0; !rc && page < layer.pages; page += CHUNK_PAGES) {
		uint64_t count = min_u64(layer.pages - page, CHUNK_PAGES);

		if ((rc = gzip_read(&transfer->gzip, transfer->chunk, count * PAGE_BYTES)))
			return explain_input(rc, err);
		rc = layer_write(fd, page, transfer->chunk, count);
		count_pages(transfer, count);
	}
	if (!rc && ftruncate(fd, (off_t)(layer.pages * PAGE_BYTES)))
		rc = -errno;
	return rc ? err_sys(err, rc, "cannot write to %s", store->path) : 0;
}

static int add_snapshot(struct transfer *transfer, struct store *store, struct manifest *manifest,
			struct err *err)
{
	const struct content *content = &manifest->content;
	struct store_path reference = store_path("snapshots", manifest->name);
	SCOPED_FD lock = store_lock_shared(store, err);
	int rc = lock < 0 ? lock : 0;

	for (size_t i = 0; !rc && i < content->layer_count; i++)
		rc = read_layer(transfer, store, content->layer[i], err);
	if (!rc)
		rc = explain_input(gzip_finish(&transfer->gzip), err);
	if (!rc)
		rc = manifest_flush(store, manifest, err);
	if (!rc && !(rc = store_refer(store, reference.text, manifest->id, false, err)) &&
	    (rc = store_sync(store, "snapshots", err)))
		unlinkat(store->dir, reference.text, 0);
	if (!rc)
		return 0;
	unlinkat(store->dir, store_id_path("manifests", manifest->id, "").text, 0);
	for (size_t i = 0; i < content->layer_count; i++)
		layer_remove(store, content->layer[i].id);
	return rc;
}

int archive_import(struct store *store, const struct archive *from, char name[NAME_BYTES],
		   struct err *err)
{
	SCOPED_MANIFEST manifest = {0};
	SCOPED_BUF chunk = {0};
	struct transfer transfer = {.archive = from,
				    .chunk = buf_reserve(&chunk, CHUNK_PAGES * PAGE_BYTES)};
	int rc = read_header(from->fd, err);

	if (rc ||
	    (rc = explain_input(chunk.failed ? -ENOMEM : gzip_open(&transfer.gzip, from->fd, false),
				err)))
		return rc;
	rc = read_manifest(&transfer, &manifest, err);
	if (name[0])
		text_copy(manifest.name, sizeof(manifest.name), name);
	else
		text_copy(name, NAME_BYTES, manifest.name);
	if (!rc)
		rc = store_check_new_name(store, name, false, err);
	if (!rc)
		rc = add_snapshot(&transfer, store, &manifest, err);
	gzip_close(&transfer.gzip);
	return rc;
}
