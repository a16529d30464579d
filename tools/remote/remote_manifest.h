/* What a bucket holds under images/, snapshots/ or sandboxes/; see docs/snapshot-format.md. */
#pragma once

#include "snapshot/chunk.h"
#include "snapshot/sandbox_dir.h"

#define REMOTE_MANIFEST_VERSION 1
/* As it is stored, and again once it is unpacked. */
#define REMOTE_MANIFEST_MAX_BYTES (256 * MIB)

enum remote_kind {
	REMOTE_IMAGE,
	REMOTE_SNAPSHOT,
	REMOTE_SANDBOX,
	REMOTE_KIND_COUNT,
};

/* "image" and "images", and so on. */
const char *remote_kind_name(enum remote_kind kind);
const char *remote_kind_folder(enum remote_kind kind);

/* It owns its buffers. Zero-initialise it. */
struct remote_manifest {
	enum remote_kind kind;
	struct manifest manifest;     /* its ids, and those of its layers, stand for nothing */
	struct sandbox_record record; /* of a sandbox */
	struct chunk_table chunks;    /* all that it needs of the bucket, each once */
	struct extent_map chunk_map[CONTENT_MAX_LAYERS]; /* for each layer */
	uint64_t origin[CONTENT_MAX_LAYERS];             /* likewise; see sidecar.h */
};

void remote_manifest_free(struct remote_manifest *remote);
#define SCOPED_REMOTE_MANIFEST __attribute__((cleanup(remote_manifest_free))) struct remote_manifest

void remote_manifest_encode(const struct remote_manifest *remote, struct buf *out);
/* Free it after a failure too. -EBADMSG if damaged, -EPROTONOSUPPORT if newer. */
MUST_CHECK int remote_manifest_decode(struct remote_manifest *remote, struct slice bytes,
				      struct err *err);

/* The two halves of decoding, so that a fuzzer can get past the compression. */
MUST_CHECK int remote_manifest_unpack(struct slice bytes, struct buf *body, struct err *err);
MUST_CHECK int remote_manifest_parse(struct remote_manifest *remote, struct slice body,
				     struct err *err);

/* chunks/HH/SHA256, where HH repeats the hash's first two digits. */
struct chunk_key {
	char text[sizeof("chunks/HH/") + 2UL * CHUNK_HASH_BYTES];
};

struct chunk_key chunk_key(const uint8_t hash[CHUNK_HASH_BYTES]);
