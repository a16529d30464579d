#include "tools/mcp/output.h"

#include <resolv.h>
#include <stdarg.h>
#include <stdio.h>

#define MAX_IMAGES 8
#define MAX_BYTES_OF_ALL_IMAGES (2 * MIB)
/* Models' APIs refuse a whole conversation that holds a larger one. */
#define MAX_PNG_SIDE 8000
#define PNG_START "\x89PNG\r\n\x1a\n"
#define PNG_SIDES_OFFSET 16

void output_end_line(struct output *output)
{
	struct buf *text = &output->text;

	buf_append(text, "\n", text->len && text->data[text->len - 1] != '\n');
}

void output_note(struct output *output, const char *format, ...)
{
	char note[sizeof(struct err) + 256];
	va_list values;

	va_start(values, format);
	// NOLINTNEXTLINE(clang-analyzer-valist.Uninitialized): va_start is just above
	vsnprintf(note, sizeof(note), format, values);
	va_end(values);
	output_end_line(output);
	buf_printf(&output->text, "[%s]", note);
}

void output_fail(struct output *output, const struct err *err)
{
	output_note(output, "error: %s", err->text);
	output->is_error = true;
}

static bool has_at(struct slice bytes, size_t offset, const char *mark)
{
	return range_fits(offset, strlen(mark), bytes.len) &&
	       !memcmp(bytes.data + offset, mark, strlen(mark));
}

const char *output_image_type(struct slice start)
{
	if (has_at(start, 0, PNG_START))
		return "image/png";
	if (has_at(start, 0, "\xff\xd8\xff"))
		return "image/jpeg";
	if (has_at(start, 0, "GIF87a") || has_at(start, 0, "GIF89a"))
		return "image/gif";
	return has_at(start, 0, "RIFF") && has_at(start, 8, "WEBP") ? "image/webp" : NULL;
}

static bool is_huge_png(struct slice image)
{
	uint32_t side[2];

	if (!has_at(image, 0, PNG_START) || !range_fits(PNG_SIDES_OFFSET, sizeof(side), image.len))
		return false;
	memcpy(side, image.data + PNG_SIDES_OFFSET, sizeof(side));
	return be32toh(side[0]) > MAX_PNG_SIDE || be32toh(side[1]) > MAX_PNG_SIDE;
}

int output_add_image(struct output *output, struct slice image, struct err *err)
{
	const char *type = output_image_type(image);

	if (!type)
		return err_set(err, EINVAL, "it is not a PNG, JPEG, GIF or WebP image");
	if (image.len > OUTPUT_MAX_IMAGE_BYTES || is_huge_png(image))
		return err_set(err, EFBIG,
			       "it is over 1 MiB, or over %d pixels a side (make a smaller one)",
			       MAX_PNG_SIDE);
	if (json_array_size(output->images) == MAX_IMAGES ||
	    output->image_bytes + image.len > MAX_BYTES_OF_ALL_IMAGES)
		return err_set(err, ENOSPC,
			       "a result has at most %d images, of 2 MiB in all (use more calls)",
			       MAX_IMAGES);

	SCOPED_BUF text = {0};
	size_t room = round_up(image.len, 3) / 3 * 4 + 1;
	char *data = (char *)buf_reserve(&text, room);

	if (!output->images)
		output->images = json_array();
	if (!data || b64_ntop(image.data, image.len, data, room) < 0 ||
	    json_array_append_new(output->images, json_pack("{s:s, s:s, s:s}", "type", "image",
							    "mimeType", type, "data", data)))
		return err_sys(err, ENOMEM, "cannot encode it");
	output->image_bytes += image.len;
	return 0;
}

json_t *output_finish(struct output *output)
{
	json_t *text = output->text.failed ? NULL : json_text(buf_slice(&output->text));
	json_t *result = json_pack("{s:[{s:s, s:o}], s:b}", "content", "type", "text", "text", text,
				   "isError", output->is_error);

	json_array_extend(json_object_get(result, "content"), output->images);
	json_decref(output->images);
	buf_free(&output->text);
	*output = (struct output){0};
	return result;
}

int output_decode_base64(const json_t *string, struct buf *out)
{
	const char *text = json_c_string(string);
	size_t room = json_string_length(string) + 1;
	uint8_t *bytes = buf_reserve(out, room);
	int len = text && bytes ? b64_pton(text, bytes, room) : -1;

	if (len < 0)
		return bytes ? -EINVAL : -ENOMEM;
	out->len += (size_t)len;
	return 0;
}
