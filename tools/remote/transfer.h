/* Moving single chunks and manifests to and from a bucket, and keeping count. Any thread. */
#pragma once

#include <pthread.h>

#include "tools/image/digest.h"
#include "tools/remote/remote_manifest.h"
#include "tools/remote/s3.h"
#include "vmm/base/progress.h"

/* Each has a chunk twice, and zstd's state: about 4 MiB. */
#define TRANSFER_THREADS 16
#define CHUNK_MAX_BYTES (CHUNK_MAX_PAGES * PAGE_BYTES)

struct transfer {
	struct s3 *bucket;
	_Atomic uint64_t moved_bytes, moved_chunks; /* as they are stored */

	pthread_mutex_t lock; /* for the rest */
	struct progress progress;
	const char *doing;
	uint64_t done_pages, total_pages;
};

/* Close it after a failure too. */
MUST_CHECK int transfer_open(struct transfer *transfer, const char *url, struct err *err);
void transfer_close(struct transfer *transfer);

/* What the progress line tells of from now on. */
void transfer_begin(struct transfer *transfer, const char *doing, uint64_t pages);
void transfer_advance(struct transfer *transfer, uint64_t pages);

/* `pages` has chunk->pages of them. */
MUST_CHECK int chunk_hash(struct chunk *chunk, const uint8_t *pages);
bool chunk_matches(const struct chunk *chunk, const uint8_t *pages);
uint64_t chunks_pages(const struct chunk_table *chunks);

MUST_CHECK int transfer_put_chunk(struct transfer *transfer, const struct chunk *chunk,
				  const uint8_t *pages, struct err *err);
/* Returns its stored size. -ENOENT if the bucket lacks it, -EBADMSG if that has other bytes. */
MUST_CHECK int transfer_get_chunk(struct transfer *transfer, const struct chunk *chunk,
				  uint8_t *pages, struct err *err);

/* A manifest as the bucket has it. */
struct stored_manifest {
	struct remote_manifest remote;
	struct digest digest;
	uint64_t bytes;
};

void stored_manifest_free(struct stored_manifest *stored);
#define SCOPED_STORED_MANIFEST __attribute__((cleanup(stored_manifest_free))) struct stored_manifest

/* Into one that is all zeros. With `pinned`, one with another digest is refused unread. */
MUST_CHECK int transfer_get_manifest(struct transfer *transfer, const char *key,
				     const struct digest *pinned, struct stored_manifest *stored,
				     struct err *err);

enum report_form {
	REPORT_URL,
	REPORT_NAME,
	REPORT_JSON
};

/* Prints the result on stdout. */
MUST_CHECK int transfer_report(struct transfer *transfer, const char *key,
			       const struct stored_manifest *stored, const char *name,
			       enum report_form form, struct err *err);
