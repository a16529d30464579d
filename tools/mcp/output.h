/* What a tool gives back: text, and then images. */
#pragma once

#include "vmm/base/err.h"
#include "vmm/base/json.h"

#define OUTPUT_MAX_IMAGE_BYTES MIB

/* Zero-initialise it. */
struct output {
	struct buf text; /* any bytes */
	json_t *images;
	size_t image_bytes;
	bool is_error;
};

/* Makes sure that what is added next starts a line. */
void output_end_line(struct output *output);
/* Adds a line in brackets, which sets our words apart from the guest's. */
void output_note(struct output *output, const char *format, ...) PRINTF_LIKE(2);
void output_fail(struct output *output, const struct err *err);

/* The media type of an image that starts like this, or NULL. */
const char *output_image_type(struct slice start);
/* Refuses one that is past a limit, or that a model could not be shown. */
MUST_CHECK int output_add_image(struct output *output, struct slice image, struct err *err);

/* Returns the CallToolResult, or NULL for want of memory, and frees the output. */
json_t *output_finish(struct output *output);

/* Skips white space. 0 or a negative errno. */
MUST_CHECK int output_decode_base64(const json_t *string, struct buf *out);
