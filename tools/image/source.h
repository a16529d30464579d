/* A tar or a directory, read as one stream of entries with paths relative to its root. */
#pragma once

#include <archive.h>
#include <archive_entry.h>

#include "tools/image/tape.h"

struct source {
	struct archive *archive;
	struct archive_entry *entry;

	/* Of a tar. */
	struct tape tape;
	int tape_failure;
	struct err tape_err;
	bool is_layer, is_padded;
	uint64_t data_end; /* of the latest entry, on the tape */

	/* Of a directory; `links` is NULL for a tar. */
	struct archive_entry_linkresolver *links;
	size_t prefix_len;
	bool owned_by_user;
};

/* These borrow their arguments. Call source_close whatever the result. */
MUST_CHECK int source_open_directory(struct source *source, const char *path, struct err *err);
MUST_CHECK int source_open_tar(struct source *source, int fd, int spool_fd, struct err *err);
MUST_CHECK int source_open_layer(struct source *source, int fd, const struct oci_descriptor *layer,
				 struct err *err);
void source_close(struct source *source);
/* Starts a tar again from its first entry, once. */
MUST_CHECK int source_rewind(struct source *source, struct err *err);

/* Moves source->entry on. Returns 1, or 0 at the end of a complete source. */
MUST_CHECK int source_next(struct source *source, struct err *err);
/* Gives the entry's next bytes, valid until the next call. Returns 1, or 0 at their end. */
MUST_CHECK int source_read(struct source *source, struct slice *data, uint64_t *offset,
			   struct err *err);
/* Where the data of the entry that was just reached lies on the tape. */
uint64_t source_data_position(const struct source *source);
/* For a layer that proved unreadable: the wrong digest that explains it, or 0. */
MUST_CHECK int source_check_digest(struct source *source, struct err *err);
