/*
 * The bytes of a snapshot: its layers, and a flat map of them for memory and for the disks.
 * It names every layer that it needs, so it never depends on its parent.
 */
#pragma once

#include "snapshot/extents.h"

/* All of them must fit in one message to the monitor. Compaction keeps far fewer. */
#define CONTENT_MAX_LAYERS 240

enum space {
	SPACE_MEMORY,
	SPACE_DISK,
	SPACE_ATTACHED, /* read-only disks, one after another; see attachment.h */
	SPACE_COUNT,
};

/* The spaces that a guest can change come first. */
#define SPACE_WRITABLE_COUNT 2

struct layer {
	uint64_t id; /* never 0 */
	uint64_t pages;
};

/* Zero-initialise it. */
struct content {
	size_t layer_count;
	struct layer layer[CONTENT_MAX_LAYERS];
	struct extent_map map[SPACE_COUNT];
};

void content_free(struct content *content);
/* Whether building it ran out of memory or of room for layers. */
bool content_failed(const struct content *content);
/* Whether every extent is zeros or lies inside its layer. */
bool content_is_sound(const struct content *content);
/* The index of a layer, or -1. */
int content_find_layer(const struct content *content, uint64_t id);
/* How many layers one map uses. */
size_t content_count_layers(const struct content *content, enum space space);

/* These extend a map: with pages of a layer, or with what `from` has next, up to page `end`. */
void content_append(struct content *to, enum space space, uint64_t count, struct layer layer,
		    uint64_t file_page);
void content_copy(struct content *to, enum space space, const struct content *from, uint64_t end);
/* Adds the disk of `image` to the end of SPACE_ATTACHED. */
void content_attach(struct content *to, const struct content *image);

void content_clone(struct content *to, const struct content *from);

/* Builds one map of `to` from `parent` and `changes`, in which layer 0 stands for `sealed`. It may
 * be longer than the parent's. */
MUST_CHECK int content_apply(struct content *to, enum space space, const struct content *parent,
			     const struct extent_map *changes, struct layer sealed);

/* How many pages from `page` on the two keep in the same place (*same) or in different ones. */
uint64_t content_compare(const struct content *a, const struct content *b, enum space space,
			 uint64_t page, bool *same);

/*
 * `before` and `after` hold the same bytes in different layers. Builds `to` with the bytes of
 * `current`, taking from `after` whatever `current` still shares with `before`.
 */
void content_rebase(struct content *to, const struct content *current, const struct content *before,
		    const struct content *after);

uint64_t content_data_bytes(const struct content *content);
