/* Files in the guest, with the rights of its default user. No path is ever opened on the host. */
#include <inttypes.h>

#include "guest/entry.h"
#include "tools/mcp/arguments.h"
#include "tools/mcp/clip.h"
#include "tools/mcp/toolbox.h"
#include "vmm/base/deadline.h"
#include "vmm/base/text.h"

#define MAX_ENTRIES 10000
/* Enough to tell an image by, and to finish a character. */
#define LOOKAHEAD_BYTES 16

struct file_request {
	struct call *call;
	struct buf fields;
	struct agent_stream stream;
	uint64_t deadline;
};

static void request_free(struct file_request *request)
{
	buf_free(&request->fields);
	agent_stream_close(&request->stream);
}

#define SCOPED_REQUEST(name, of_call)                                                              \
	__attribute__((cleanup(request_free))) struct file_request name = {.call = (of_call),      \
									   .stream.fd = -1}

static int request_begin(struct file_request *request, uint16_t type, const char *path,
			 struct err *err)
{
	if (!path || strlen(path) >= PATH_MAX)
		return err_set(err, EINVAL, "path must have from 1 to %d bytes", PATH_MAX - 1);
	put_str(&request->fields, TAG_PATH, path);

	int rc = agent_put_request(&request->stream.out, type, &request->fields, err);

	if (!rc)
		rc = call_dial(request->call, &request->stream, err);
	request->deadline = deadline_after_ms(AGENT_SILENCE_MS);
	return rc;
}

/* Returns 1 with a frame of this type, or 0 at the end. */
static int request_next(struct file_request *request, uint16_t type, struct frame *frame,
			struct err *err)
{
	int rc = call_next_frame(request->call, &request->stream, request->deadline, true, frame,
				 err);

	if (rc || frame->type == FRAME_OK)
		return rc;
	if (frame->type == FRAME_ERROR)
		return frame_error(frame, err);
	return frame->type == type ? 1 : agent_stream_garbled(err);
}

/* Anything but a regular file might never end, or never begin. */
static int size_of_file(struct call *call, const char *path, uint64_t *size, struct err *err)
{
	SCOPED_REQUEST(request, call);
	struct agent_entry entry;
	struct frame frame;

	put_u64(&request.fields, TAG_FOLLOW, 1);

	int rc = request_begin(&request, AGENT_STAT, path, err);

	if (rc || (rc = request_next(&request, AGENT_ENTRY, &frame, err)) < 0)
		return rc;
	if (!rc || !agent_entry_get(frame.payload, &entry))
		return agent_stream_garbled(err);
	if (entry.type == FILE_DIRECTORY)
		return err_set(err, EISDIR, "%.300s is a directory (use list_files)", path);
	if (entry.type != FILE_REGULAR)
		return err_set(err, EINVAL, "%.300s is not a regular file (use run_command)", path);
	*size = entry.size;
	return request_next(&request, FRAME_OK, &frame, err);
}

static int read_range(struct call *call, const char *path, uint64_t offset, size_t len,
		      struct buf *bytes, struct err *err)
{
	SCOPED_REQUEST(request, call);
	struct frame frame;

	bytes->len = 0;
	put_u64(&request.fields, TAG_OFFSET, offset);
	put_u64(&request.fields, TAG_LENGTH, len);

	int rc = request_begin(&request, AGENT_READ, path, err);

	while (rc >= 0 && (rc = request_next(&request, AGENT_DATA, &frame, err)) > 0) {
		if (frame.payload.len > len - bytes->len)
			return agent_stream_garbled(err);
		buf_append(bytes, frame.payload.data, frame.payload.len);
	}
	return !rc && bytes->failed ? err_sys(err, ENOMEM, "cannot keep the file") : rc;
}

static int show_image(struct call *call, const char *path, struct buf *bytes, struct err *err)
{
	int rc = read_range(call, path, 0, OUTPUT_MAX_IMAGE_BYTES + 1, bytes, err);

	if (rc || (rc = output_add_image(&call->output, buf_slice(bytes), err)))
		return err_wrap(err, rc, "cannot show the image %.300s", path);
	output_note(&call->output, "%s, %zu bytes", output_image_type(buf_slice(bytes)),
		    bytes->len);
	return 0;
}

/* `text` is from `offset`, and goes on past `len` unless the file ends. */
static void show_text(struct output *output, struct slice text, uint64_t offset, size_t len,
		      uint64_t size)
{
	size_t start = offset ? cut_after(text, 0) : 0;
	size_t end = text.len > len ? cut_before(text, len) : text.len;

	if (end <= start) /* or a reader with a tiny length would never get on */
		end = cut_after(text, min_u64(start + 1, text.len));
	if (end > start)
		buf_append(&output->text, text.data + start, end - start);
	if (end < text.len)
		output_note(output,
			    "cut: the file has %" PRIu64 " bytes; read on at offset %" PRIu64, size,
			    offset + end);
	else if (end == start)
		output_note(output, "nothing to read: the file has %" PRIu64 " bytes", size);
}

int tool_read_file(struct call *call, struct err *err)
{
	uint64_t limit = call->boxes->limits->output_bytes, size = 0;
	uint64_t offset = argument_count(call->arguments, "offset", 0);
	size_t len = min_u64(argument_count(call->arguments, "length", limit), limit);
	SCOPED_BUF bytes = {0};
	const char *path;
	int rc = argument_text(call->arguments, "path", &path, err);

	if (rc || (rc = size_of_file(call, path, &size, err)) ||
	    (rc = read_range(call, path, offset, len + LOOKAHEAD_BYTES, &bytes, err)))
		return rc;
	if (!offset && output_image_type(buf_slice(&bytes)))
		return show_image(call, path, &bytes, err);
	if (bytes.len && memchr(bytes.data, '\0', min_u64(bytes.len, len)))
		return err_set(err, EILSEQ,
			       "%.300s is a binary file of %" PRIu64
			       " bytes (look into it with run_command or run_python)",
			       path, size);
	show_text(&call->output, buf_slice(&bytes), offset, len, size);
	return 0;
}

int tool_write_file(struct call *call, struct err *err)
{
	SCOPED_REQUEST(request, call);
	SCOPED_BUF decoded = {0};
	struct slice bytes = argument_bytes(call->arguments, "content");
	struct frame frame;
	const char *path;
	int rc = argument_text(call->arguments, "path", &path, err);

	if (!rc && json_is_true(json_object_get(call->arguments, "base64"))) {
		if (output_decode_base64(json_object_get(call->arguments, "content"), &decoded))
			return err_set(err, EINVAL, "content is not base64 with padding");
		bytes = buf_slice(&decoded);
	}
	put_u64(&request.fields, TAG_PARENTS, 1);
	if (rc || (rc = request_begin(&request, AGENT_WRITE, path, err)))
		return rc;
	call_put_stream(&request.stream, AGENT_DATA, bytes);
	if (!(rc = request_next(&request, FRAME_OK, &frame, err)))
		output_note(&call->output, "wrote %zu bytes to %.300s", bytes.len, path);
	return rc;
}

struct listing {
	struct clip lines;
	struct buf line; /* the latest, which starts with the path of each open directory */
	size_t folder_len[LIST_MAX_DEPTH + 1];
	uint64_t open_folders;
};

static int list_entry(struct listing *listing, struct slice payload, struct err *err)
{
	struct buf *line = &listing->line;
	struct agent_entry entry;

	if (!agent_entry_get(payload, &entry) || !entry.depth || entry.depth > LIST_MAX_DEPTH ||
	    entry.depth > listing->open_folders + 1)
		return agent_stream_garbled(err);
	listing->open_folders = entry.depth - 1;
	line->len = listing->folder_len[listing->open_folders];
	text_escape(line, slice_of_str(entry.name), TEXT_ONE_LINE);
	if (entry.type == FILE_DIRECTORY) {
		buf_printf(line, "/");
		listing->folder_len[++listing->open_folders] = line->len;
	} else if (entry.target) {
		buf_printf(line, " -> ");
		text_escape(line, slice_of_str(entry.target), TEXT_ONE_LINE);
	} else if (entry.type == FILE_REGULAR) {
		buf_printf(line, "\t%" PRIu64, entry.size);
	} else {
		buf_printf(line, "\tspecial");
	}
	buf_printf(line, "\n");
	clip_add(&listing->lines, buf_slice(line));
	return line->failed ? err_sys(err, ENOMEM, "cannot keep the listing") : 0;
}

int tool_list_files(struct call *call, struct err *err)
{
	SCOPED_REQUEST(request, call);
	struct listing listing = {.lines.limit = call->boxes->limits->output_bytes};
	struct frame frame;
	const char *path;
	size_t count = 0;
	int rc = argument_text(call->arguments, "path", &path, err);

	put_u64(&request.fields, TAG_DEPTH, argument_count(call->arguments, "depth", 1));
	if (!rc)
		rc = request_begin(&request, AGENT_LIST, path ? path : ".", err);
	while (!rc && (rc = request_next(&request, AGENT_ENTRY, &frame, err)) > 0 &&
	       count++ < MAX_ENTRIES)
		rc = list_entry(&listing, frame.payload, err);
	clip_render(&listing.lines, listing.lines.limit, &call->output.text);
	clip_free(&listing.lines);
	buf_free(&listing.line);
	if (rc > 0)
		output_note(&call->output, "cut: stopped after %d entries; list less at a time",
			    MAX_ENTRIES);
	else if (!rc && !count)
		output_note(&call->output, "the directory is empty");
	return rc < 0 ? rc : 0;
}
