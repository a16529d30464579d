/* Layer files: immutable runs of 4 KiB pages in the store. Callers hold the store's lock. */
#pragma once

#include "snapshot/store.h"

extern const uint8_t zero_page[PAGE_BYTES];

static inline bool page_is_zero(const void *page)
{
	return !memcmp(page, zero_page, PAGE_BYTES);
}

/* Each returns a descriptor. The first is for reading and writing; the second checks the size. */
MUST_CHECK int layer_create(const struct store *store, uint64_t id, struct err *err);
MUST_CHECK int layer_open(const struct store *store, struct layer layer, struct err *err);
void layer_remove(const struct store *store, uint64_t id);

/* Proves with a read lease that no writer of the file is left, and learns its size. */
MUST_CHECK int layer_seal(int read_only_fd, struct layer *layer, struct err *err);

/* Writes pages, leaving holes for zeros to save space. The caller sets the file's final size. */
MUST_CHECK int layer_write(int fd, uint64_t file_page, const uint8_t *data, uint64_t pages);

/* Makes a layer durable and records its checksum, unless that is done already. */
MUST_CHECK int layer_flush(const struct store *store, struct layer layer, struct err *err);
/* Reads it all. -EBADMSG if it differs from its recorded checksum. */
MUST_CHECK int layer_verify(const struct store *store, struct layer layer, struct err *err);
/* The same for one that is open, which needs no lock. */
MUST_CHECK int layer_verify_open(const struct store *store, struct layer layer, int fd,
				 struct err *err);
