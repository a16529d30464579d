#include "vmm/client/diff.h"

#include "guest/entry.h"
#include "vmm/client/call.h"

/* A scan is a run of these, in the order of a walk, each padded to keep the next aligned. */
struct record {
	uint64_t size, inode;
	int64_t mtime_ns, ctime_ns;
	uint32_t depth, uid, gid;
	uint16_t mode, bytes;
	uint8_t type;
	char text[]; /* the name, then the link's target, each with its NUL */
};

static void append_record(struct buf *entries, const struct agent_entry *entry)
{
	const char *name = entry->depth ? entry->name : "",
		   *target = entry->target ? entry->target : "";
	size_t bytes = round_up(sizeof(struct record) + strlen(name) + strlen(target) + 2,
				_Alignof(struct record));
	struct record *record = (struct record *)buf_reserve(entries, bytes);

	if (!record)
		return;
	*record = (struct record){
		.size = entry->size,
		.inode = entry->inode,
		.mtime_ns = entry->mtime_ns,
		.ctime_ns = entry->ctime_ns,
		.depth = (uint32_t)entry->depth,
		.uid = entry->uid,
		.gid = entry->gid,
		.mode = (uint16_t)entry->mode,
		.bytes = (uint16_t)bytes,
		.type = (uint8_t)entry->type,
	};
	memcpy(mempcpy(record->text, name, strlen(name) + 1), target, strlen(target) + 1);
	entries->len += bytes;
}

static const struct record *record_at(const struct diff_scan *scan, size_t offset)
{
	return (const struct record *)(scan->entries.data + offset);
}

static const struct record *record_or_end(const struct diff_scan *scan, size_t offset)
{
	return offset < scan->entries.len ? record_at(scan, offset) : NULL;
}

/* `trail` holds the offset of the latest record at each depth. The merge relies on this check. */
static bool follows_in_order(const struct diff_scan *scan, const struct buf *trail,
			     const struct agent_entry *entry)
{
	const size_t *offsets = (const size_t *)trail->data;
	size_t levels = trail->len / sizeof(*offsets);

	if (!levels || !entry->depth)
		return !levels && !entry->depth && entry->type == FILE_DIRECTORY;
	if (entry->depth > levels || entry->type == FILE_HARD_LINK)
		return false;
	if (entry->depth == levels)
		return record_at(scan, offsets[levels - 1])->type == FILE_DIRECTORY;
	// NOLINTNEXTLINE(clang-analyzer-core.NonNullParamChecker): a trail implies records
	return strcmp(record_at(scan, offsets[entry->depth])->text, entry->name) < 0;
}

static int take_entry(struct diff_scan *scan, struct buf *trail, const struct frame *frame,
		      struct err *err)
{
	struct agent_entry entry;

	if (frame->type != AGENT_ENTRY || !agent_entry_get(frame->payload, &entry) ||
	    !follows_in_order(scan, trail, &entry))
		return agent_stream_garbled(err);
	if (scan->entries.len > DIFF_SCAN_MAX_BYTES - 2 * PATH_MAX)
		return err_set(err, EFBIG, "the sandbox has too many files to compare: over %zu",
			       scan->count);
	trail->len = entry.depth * sizeof(size_t);
	buf_append(trail, &scan->entries.len, sizeof(size_t));
	append_record(&scan->entries, &entry);
	scan->count++;
	if (trail->failed || scan->entries.failed)
		return err_sys(err, ENOMEM, "cannot hold the list of the sandbox's files");
	return 0;
}

int diff_scan(const struct dialer *dialer, struct diff_scan *scan, struct err *err)
{
	SCOPED_STREAM stream = {.fd = -1};
	SCOPED_BUF trail = {0};
	struct frame frame;

	*scan = (struct diff_scan){0};

	int rc = agent_call(dialer, AGENT_SCAN, &(struct buf){0}, &stream, err);

	if (!rc)
		rc = agent_stream_flush(&stream, err);
	while (!rc && !(rc = agent_stream_next(&stream, &frame, err)) && frame.type != FRAME_OK)
		rc = take_entry(scan, &trail, &frame, err);
	return !rc && !scan->count ? agent_stream_garbled(err) : rc;
}

void diff_scan_free(struct diff_scan *scan)
{
	buf_free(&scan->entries);
	scan->count = 0;
}

static const char *target_of(const struct record *record)
{
	return record->text + strlen(record->text) + 1;
}

static bool has_changed(const struct record *a, const struct record *b)
{
	if (a->type != b->type || a->mode != b->mode || a->uid != b->uid || a->gid != b->gid)
		return true;
	if (a->type == FILE_DIRECTORY)
		return false;
	/* The change time catches an edit whose modification time was put back. */
	return a->size != b->size || a->inode != b->inode || a->mtime_ns != b->mtime_ns ||
	       a->ctime_ns != b->ctime_ns || strcmp(target_of(a), target_of(b)) != 0;
}

/*
 * Both records come next after the same path, so their parents are among its ancestors: the
 * deeper one is first, and at one depth they are siblings.
 */
static int compare_places(const struct record *a, const struct record *b)
{
	if (!a || !b)
		return a ? -1 : 1;
	if (a->depth != b->depth)
		return a->depth > b->depth ? -1 : 1;
	return strcmp(a->text, b->text);
}

/* Moves `path`, which has *depth components, to the record. */
static const char *move_to(struct buf *path, uint32_t *depth, const struct record *record)
{
	if (!record->depth)
		return "/";
	for (; *depth >= record->depth; --*depth)
		path->len = (size_t)((uint8_t *)memrchr(path->data, '/', path->len) - path->data);
	buf_append(path, "/", 1);
	buf_append(path, record->text, strlen(record->text) + 1);
	path->len--;
	*depth = record->depth;
	return path->failed ? NULL : (const char *)path->data;
}

int diff_compare(const struct diff_scan *before, const struct diff_scan *after,
		 diff_report_fn *report, void *context)
{
	SCOPED_BUF buffer = {0};
	uint32_t depth = 0;

	for (size_t old_at = 0, new_at = 0;;) {
		const struct record *old = record_or_end(before, old_at),
				    *new = record_or_end(after, new_at);

		if (!old && !new)
			return 0;

		int order = compare_places(old, new);
		const struct record *first = order < 0 ? old : new;
		const char *path = move_to(&buffer, &depth, first);

		if (!path)
			return -ENOMEM;
		if (order)
			report(context, order < 0 ? DIFF_REMOVED : DIFF_ADDED, path, first->type);
		else if (has_changed(old, new))
			report(context, DIFF_CHANGED, path, first->type);
		old_at += order <= 0 ? old->bytes : 0;
		new_at += order >= 0 ? new->bytes : 0;
	}
}

const char *diff_kind_name(enum diff_kind kind)
{
	static const char *const names[] = {
		[DIFF_ADDED] = "added",
		[DIFF_CHANGED] = "changed",
		[DIFF_REMOVED] = "removed",
	};

	return names[kind];
}

const char *diff_type_name(enum agent_file_type type)
{
	static const char *const names[] = {
		[FILE_REGULAR] = "file",
		[FILE_DIRECTORY] = "directory",
		[FILE_SYMLINK] = "symlink",
		[FILE_FIFO] = "fifo",
		[FILE_SOCKET] = "socket",
		[FILE_CHARACTER_DEVICE] = "character-device",
		[FILE_BLOCK_DEVICE] = "block-device",
		[FILE_HARD_LINK] = "file",
	};

	return names[type];
}
