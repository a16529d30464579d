#include "tools/remote/transfer.h"

#include <stdio.h>
#include <zstd.h>

#include "vmm/base/json.h"
#include "vmm/base/text.h"

#define PATIENCE_MS 20000
/* The lowest whose window spans a whole chunk. */
#define COMPRESSION_LEVEL 3

int transfer_open(struct transfer *transfer, const char *url, struct err *err)
{
	*transfer =
		(struct transfer){.lock = PTHREAD_MUTEX_INITIALIZER, .progress = progress_begin()};
	return s3_open(&transfer->bucket, url, PATIENCE_MS, err);
}

void transfer_close(struct transfer *transfer)
{
	progress_end(&transfer->progress);
	if (transfer->bucket)
		s3_close(transfer->bucket);
}

void transfer_begin(struct transfer *transfer, const char *doing, uint64_t pages)
{
	transfer->doing = doing;
	transfer->done_pages = 0;
	transfer->total_pages = pages;
}

void transfer_advance(struct transfer *transfer, uint64_t pages)
{
	pthread_mutex_lock(&transfer->lock);
	transfer->done_pages += pages;
	if (progress_is_due(&transfer->progress))
		progress_show(&transfer->progress, "%s: %s of %s", transfer->doing,
			      format_size(transfer->done_pages * PAGE_BYTES).text,
			      format_size(transfer->total_pages * PAGE_BYTES).text);
	pthread_mutex_unlock(&transfer->lock);
}

int chunk_hash(struct chunk *chunk, const uint8_t *pages)
{
	return EVP_Digest(pages, chunk->pages * PAGE_BYTES, chunk->hash, NULL, EVP_sha256(), NULL)
		       ? 0
		       : -ENOMEM;
}

bool chunk_matches(const struct chunk *chunk, const uint8_t *pages)
{
	struct chunk actual = {.pages = chunk->pages};

	return !chunk_hash(&actual, pages) && !memcmp(actual.hash, chunk->hash, CHUNK_HASH_BYTES);
}

uint64_t chunks_pages(const struct chunk_table *chunks)
{
	uint64_t pages = 0;

	for (uint32_t i = 0; i < chunks->count; i++)
		pages += chunks->chunk[i].pages;
	return pages;
}

int transfer_put_chunk(struct transfer *transfer, const struct chunk *chunk, const uint8_t *pages,
		       struct err *err)
{
	size_t len = chunk->pages * PAGE_BYTES, room = ZSTD_compressBound(len);
	SCOPED_BUF packed = {0};

	if (buf_reserve(&packed, room))
		packed.len = ZSTD_compress(packed.data, room, pages, len, COMPRESSION_LEVEL);
	if (packed.failed || ZSTD_isError(packed.len))
		return err_sys(err, ENOMEM, "cannot compress a chunk");

	int rc = s3_put(transfer->bucket, chunk_key(chunk->hash).text, buf_slice(&packed), NULL,
			NULL, err);

	transfer->moved_bytes += packed.len;
	transfer->moved_chunks++;
	return rc;
}

int transfer_get_chunk(struct transfer *transfer, const struct chunk *chunk, uint8_t *pages,
		       struct err *err)
{
	struct chunk_key key = chunk_key(chunk->hash);
	size_t len = chunk->pages * PAGE_BYTES;
	SCOPED_BUF packed = {0};
	int rc = s3_get(transfer->bucket, key.text, &packed, ZSTD_compressBound(len), NULL, err);

	if (rc && rc != -ENOENT && rc != -EFBIG)
		return rc;
	if (!rc && ZSTD_decompress(pages, len, packed.data, packed.len) == len &&
	    chunk_matches(chunk, pages))
		return (int)packed.len;
	return err_set(err, rc == -ENOENT ? ENOENT : EBADMSG,
		       "%s/%s is %s (to replace it, run vmm push --verify on a host that has the "
		       "original)",
		       s3_url(transfer->bucket), key.text, rc == -ENOENT ? "missing" : "corrupt");
}

void stored_manifest_free(struct stored_manifest *stored)
{
	remote_manifest_free(&stored->remote);
}

int transfer_get_manifest(struct transfer *transfer, const char *key, const struct digest *pinned,
			  struct stored_manifest *stored, struct err *err)
{
	SCOPED_BUF bytes = {0};
	int rc = s3_get(transfer->bucket, key, &bytes, REMOTE_MANIFEST_MAX_BYTES, NULL, err);

	if (rc || (rc = digest_of(buf_slice(&bytes), &stored->digest, err)))
		return rc;
	if (pinned && strcmp(pinned->text, stored->digest.text) != 0)
		return err_set(err, EBADMSG,
			       "its digest is %s, and not the one of --digest (it has been "
			       "replaced or damaged: push it again)",
			       stored->digest.text);
	stored->bytes = bytes.len;
	return remote_manifest_decode(&stored->remote, buf_slice(&bytes), err);
}

int transfer_report(struct transfer *transfer, const char *key,
		    const struct stored_manifest *stored, const char *name, enum report_form form,
		    struct err *err)
{
	const struct chunk_table *chunks = &stored->remote.chunks;
	json_auto_t *url = json_sprintf("%s/%s", s3_url(transfer->bucket), key);
	json_auto_t *result =
		json_pack("{s:O, s:s, s:s, s:s, s:o, s:o, s:o, s:o}", "url", url, "digest",
			  stored->digest.text, "kind", remote_kind_name(stored->remote.kind),
			  "name", name, "moved_bytes", json_count(transfer->moved_bytes),
			  "moved_chunks", json_count(transfer->moved_chunks), "total_bytes",
			  json_count(chunks_pages(chunks) * PAGE_BYTES), "total_chunks",
			  json_count(chunks->count));

	progress_end(&transfer->progress);
	if (!result)
		return err_sys(err, ENOMEM, "cannot print the result");
	if (form == REPORT_JSON)
		json_dumpf(result, stdout, JSON_STYLE);
	puts(form == REPORT_JSON ? "" : form == REPORT_NAME ? name : json_string_value(url));
	return 0;
}
