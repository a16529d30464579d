/* A root tar or a directory, read as one stream of entries with paths relative to its root. */
#pragma once

#include <archive.h>
#include <archive_entry.h>
#include <zlib.h>

#include "vmm/base/buf.h"
#include "vmm/base/err.h"

struct source {
	struct archive *archive;
	struct archive_entry *entry;

	/* Of a tar. */
	gzFile stream;
	uint8_t *buffer;
	uint64_t file_bytes; /* 0 if unknown */

	/* Of a directory; `links` is NULL for a tar. */
	struct archive_entry_linkresolver *links;
	size_t prefix_len;
	bool owned_by_user;
};

/* `path` is "-" for stdin. Call source_close whatever the result. */
MUST_CHECK int source_open(struct source *source, const char *path, struct err *err);
void source_close(struct source *source);

/* Moves source->entry on. Returns 1, or 0 at the end of a complete source. */
MUST_CHECK int source_next(struct source *source, struct err *err);
/* Gives the entry's next bytes, valid until the next call. Returns 1, or 0 at their end. */
MUST_CHECK int source_read(struct source *source, struct slice *data, uint64_t *offset,
			   struct err *err);

/* How much has been read, or -1 if the total is unknown. */
int source_percent(const struct source *source);
