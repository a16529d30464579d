/* A snapshot as one self-contained, compressed file. docs/snapshot-format.md has the format. */
#pragma once

#include "snapshot/store.h"

#define ARCHIVE_VERSION 1

/* Told how many bytes of pages are done, out of how many. May be NULL. */
typedef void archive_progress_fn(void *context, uint64_t done, uint64_t total);

struct archive {
	int fd; /* a file or a pipe */
	archive_progress_fn *progress;
	void *context;
};

MUST_CHECK int archive_export(struct store *store, const char *name, const struct archive *to,
			      struct err *err);

/*
 * `name` is the name to give it, or "" for the one that it had, which is then filled in. The
 * store does not change unless all of the file is sound.
 */
MUST_CHECK int archive_import(struct store *store, const struct archive *from,
			      char name[NAME_BYTES], struct err *err);
