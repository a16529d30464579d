/*
 * The images that a machine has as read-only disks. A list of them is a run of fields, in the order
 * of the disks. Their pages follow each other in a content's SPACE_ATTACHED.
 */
#pragma once

#include "vmm/base/err.h"
#include "vmm/base/fields.h"

#define MAX_ATTACHMENTS 8
#define ATTACHMENT_PATH_MAX_CHARS 255
/* Of all of a machine's together. It leaves room for the machine's own. */
#define ATTACHMENTS_MAX_LAYERS 128

/* It borrows its strings. */
struct attachment {
	const char *image, *path;
	uint64_t image_id, pages; /* 0 until the image has been looked up */
};

void attachment_put(struct buf *list, const struct attachment *attachment);
/* Takes the first off `rest`; false at the end, or at one that is malformed. */
bool attachment_next(struct slice *rest, struct attachment *attachment);

/* Whether a stored list is well formed, and covers exactly `pages`. */
bool attachments_are_sound(struct slice list, uint64_t pages);
bool attachments_equal(struct slice a, struct slice b);
