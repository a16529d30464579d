/* A snapshot's content with its layers open, so that its pages can be read with no path. */
#pragma once

#include "snapshot/store.h"
#include "vmm/base/frame.h"

/* Zero-initialise it. It owns its descriptors and mappings. */
struct view {
	struct content content;
	int fd[CONTENT_MAX_LAYERS];
	const uint8_t *mapping[CONTENT_MAX_LAYERS]; /* made on first use */
};

/* Appends to `fds` the layers of `next` that `held` lacks, in order. Needs the store's lock. */
MUST_CHECK int view_open_missing(const struct store *store, const struct content *held,
				 const struct content *next, struct frame_fds *fds,
				 struct err *err);

/*
 * Makes `next` the view's content, and leaves `next` empty. `fds` is what view_open_missing gave;
 * the view takes them all, and closes the layers that it no longer needs.
 */
MUST_CHECK int view_switch(struct view *view, struct content *next, struct frame_fds *fds);

/* Both steps, for a reader that has the store. `content` is left as it is. */
MUST_CHECK int view_open(struct view *view, const struct store *store,
			 const struct content *content, struct err *err);
void view_close(struct view *view);

/* The bytes of an extent of this view that has data; NULL with errno if they cannot be mapped. */
const uint8_t *view_bytes(struct view *view, const struct extent *extent);
/* Copies pages out without mapping anything. */
MUST_CHECK int view_read(const struct view *view, enum space space, uint64_t page, uint64_t count,
			 uint8_t *to);
