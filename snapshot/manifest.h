/* The description of one snapshot or image. docs/snapshot-format.md gives the encoding. */
#pragma once

#include "snapshot/attachment.h"
#include "snapshot/content.h"
#include "snapshot/image_config.h"
#include "snapshot/working_set.h"
#include "vmm/base/err.h"

/* Only one with attachments is written as 2, so that older releases read all the rest. */
#define MANIFEST_VERSION 2
#define MANIFEST_MAX_BYTES (256 * MIB)
#define MANIFEST_MAX_ANCESTORS 1024

#define NAME_MAX_CHARS 200
#define NAME_BYTES (NAME_MAX_CHARS + 1)
#define BOOT_ID_BYTES 37

#define MAX_CPUS 32
#define MIN_MEMORY (64 * MIB)
#define MAX_MEMORY (64 * GIB)
#define MAX_DISK (1024 * GIB)

/* It owns its buffers. Zero-initialise it. */
struct manifest {
	uint64_t id;
	uint64_t tree; /* shared by the snapshots that one sandbox may roll back to; 0: none yet */
	uint64_t image_id;
	uint64_t created_ns;
	uint64_t generation;
	uint64_t sealed_bytes; /* what this checkpoint added */
	uint64_t cpus;         /* 0 in an image */
	char name[NAME_BYTES]; /* "" for a checkpoint that the user did not ask for */
	char image[NAME_BYTES];
	char arch[16];
	char boot_id[BOOT_ID_BYTES]; /* of the host that wrote it */
	bool durable;                /* it and its layers are flushed, so it outlives that boot */
	bool imported;               /* it may come from another CPU */
	bool growth_is_owed;         /* the disk has grown, and its file system has yet to follow */
	struct buf ancestors;        /* ids of named ancestors, le64 each, the nearest last */
	struct buf boot_files;       /* in a template: what it was booted from */
	struct buf config;           /* the image's; see image_config.h */
	struct buf attachments;      /* see attachment.h */
	struct buf machine;          /* CPU and device state; empty in an image */
	struct content content;
	struct working_set working_set;
};

void manifest_free(struct manifest *manifest);
#define SCOPED_MANIFEST __attribute__((cleanup(manifest_free))) struct manifest

void manifest_encode(const struct manifest *manifest, struct buf *out);
/* Checks everything but `machine`. -EBADMSG if damaged, -EPROTONOSUPPORT if newer. */
MUST_CHECK int manifest_decode(struct manifest *manifest, struct slice bytes, struct err *err);

/* The same without the checksum, for one that only crosses a socket. */
void manifest_encode_unsummed(const struct manifest *manifest, struct buf *out);
MUST_CHECK int manifest_decode_unsummed(struct manifest *manifest, struct slice bytes,
					struct err *err);

/* Whether an encoded manifest names just these layers. It checks nothing else, and so is quick. */
bool manifest_has_layers_of(struct slice bytes, const struct content *content);

/* The configuration in an encoded manifest, found as quickly. Nothing in it has been checked. */
struct slice manifest_peek_config(struct slice bytes);

/* Starts `child`, with a fresh id and no content, as the next snapshot after `parent`. */
void manifest_begin_child(struct manifest *child, const struct manifest *parent);

/* Whether both describe one image or snapshot, whatever its name, id and layers in each store. */
bool manifests_are_copies(const struct manifest *a, const struct manifest *b);

/* A random id for a manifest, layer or tree; never 0. */
uint64_t new_id(void);

static inline uint64_t manifest_bytes(const struct manifest *manifest, enum space space)
{
	return manifest->content.map[space].pages * PAGE_BYTES;
}

/* Checks the size of a machine against the limits above. */
MUST_CHECK int check_shape(uint64_t cpus, uint64_t memory, uint64_t disk, struct err *err);
