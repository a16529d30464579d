#include "tools/remote/send.h"

#include <stdlib.h>

#include "tools/remote/parallel.h"
#include "tools/remote/witness.h"

struct work {
	const struct sending *sending;
	struct places places;
	bool *present;
};

/* 0, -ENOENT or -EBADMSG; or a failure to ask. */
static int look_for(const struct sending *sending, const struct chunk *chunk, uint8_t *scratch,
		    struct err *err)
{
	struct transfer *transfer = sending->transfer;
	int rc = sending->verifies
			 ? transfer_get_chunk(transfer, chunk, scratch, err)
			 : s3_head(transfer->bucket, chunk_key(chunk->hash).text, NULL, err);

	return rc < 0 ? rc : 0;
}

static int send_unless_there(struct work *work, uint32_t index, uint8_t *pages, struct err *err)
{
	const struct sending *sending = work->sending;
	const struct chunk *chunk = &sending->remote->chunks.chunk[index];
	struct page_mask got = {0};
	int found = look_for(sending, chunk, pages, err);

	work->present[index] = !found;
	if (found != -ENOENT && found != -EBADMSG)
		return found;

	int rc = places_read(&work->places, index, sending->cut->view.fd, pages, &got);

	if (rc)
		return err_sys(err, rc, "cannot read a layer in %s", sending->cut->store->path);
	/* A corrupt one must go, or later pushes would count on it. */
	if (mask_count(&got) < chunk->pages)
		return found == -ENOENT ? 0
					: s3_delete(sending->transfer->bucket,
						    chunk_key(chunk->hash).text, err);
	if (!chunk_matches(chunk, pages))
		return err_set(
			err, EBADMSG,
			"it is damaged: a layer has changed since it was hashed (run: vmm gc "
			"--verify)");
	work->present[index] = true;
	return transfer_put_chunk(sending->transfer, chunk, pages, err);
}

static int send_one(void *context, size_t index, struct err *err)
{
	struct work *work = context;
	const struct sending *sending = work->sending;
	SCOPED_BUF pages = {0};

	if (work->present[index])
		return 0;

	int rc = buf_reserve(&pages, CHUNK_MAX_BYTES) ? intent_renew(sending->intent, err)
						      : err_sys(err, ENOMEM, "cannot send a chunk");

	if (!rc && !(rc = send_unless_there(work, (uint32_t)index, pages.data, err)))
		transfer_advance(sending->transfer, sending->remote->chunks.chunk[index].pages);
	return rc;
}

static int send_all(struct work *work, struct chunk_table *lost, struct err *err)
{
	const struct sending *sending = work->sending;
	const struct chunk_table *chunks = &sending->remote->chunks;
	uint64_t pages = 0;
	int rc = sending->verifies
			 ? 0
			 : witness_ask(sending->cut->store, &sending->cut->view.content,
				       sending->remote, sending->transfer, work->present, err);

	if (rc)
		return rc;
	for (uint32_t i = 0; i < chunks->count; i++)
		pages += work->present[i] ? 0 : chunks->chunk[i].pages;
	transfer_begin(sending->transfer, "pushing", pages);
	rc = parallel_each(chunks->count, TRANSFER_THREADS, send_one, work, err);
	for (uint32_t i = 0; !rc && i < chunks->count; i++)
		if (!work->present[i] && chunk_table_add(lost, &chunks->chunk[i]) == EXTENT_UNKNOWN)
			rc = err_sys(err, ENOMEM, "cannot send its chunks");
	return rc;
}

int send_chunks(const struct sending *sending, struct chunk_table *lost, struct err *err)
{
	const struct remote_manifest *remote = sending->remote;
	struct work work = {sending, .present = calloc(remote->chunks.count + 1, sizeof(bool))};
	int rc = places_init(&work.places, remote->chunk_map, remote->manifest.content.layer_count,
			     remote->chunks.count);

	rc = rc || !work.present ? err_sys(err, ENOMEM, "cannot send its chunks")
				 : send_all(&work, lost, err);
	places_free(&work.places);
	free(work.present);
	return rc;
}
