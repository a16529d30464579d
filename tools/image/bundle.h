/* The files of an OCI layout or of `docker save`, in a directory or in a tar. */
#pragma once

#include "tools/image/source.h"

/* Of a tar. */
#define BUNDLE_MAX_MEMBERS 20000U

struct bundle {
	int fd; /* borrowed: the directory, or the file that holds the tar's bytes */
	bool is_tar;
	void *members; /* of a tar: a tsearch tree by path */
};

/* Whether `fd` holds images and not a root. */
bool bundle_from_directory(struct bundle *bundle, int fd);
/*
 * Returns 1 if the tar holds images, or 0 if it is a root and has to be rewound. The source must
 * outlive the bundle. Call bundle_fini whatever the result.
 */
MUST_CHECK int bundle_from_tar(struct bundle *bundle, struct source *source, struct err *err);
void bundle_fini(struct bundle *bundle);

bool bundle_has(const struct bundle *bundle, const char *path);
/*
 * Returns a descriptor whose next *size bytes are the file. Symbolic links are followed, but not
 * out of the bundle. Descriptors into a tar share their position, so use one at a time.
 */
MUST_CHECK int bundle_open(const struct bundle *bundle, const char *path, uint64_t *size,
			   struct err *err);
MUST_CHECK int bundle_read_json(const struct bundle *bundle, const char *path, struct buf *text,
				struct err *err);
