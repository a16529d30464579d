#include "guest/backlog.h"

/* Small writes share a frame up to this size, so that headers do not crowd them out. */
#define MERGED_FRAME_BYTES (4 * KIB)

static void count_dropped(struct agent_backlog *backlog, uint16_t type, size_t len)
{
	*(type == AGENT_STDOUT ? &backlog->dropped_out : &backlog->dropped_err) += len;
}

/* The size of the frame at `offset`, or 0 at the end. */
static size_t frame_at(struct slice frames, size_t offset, struct frame *frame)
{
	if (offset >= frames.len)
		return 0;

	int size = frame_peek((struct slice){frames.data + offset, frames.len - offset},
			      AGENT_MAX_PAYLOAD, frame);

	return size > 0 ? (size_t)size : 0;
}

static void drop_oldest(struct agent_backlog *backlog)
{
	struct frame oldest;

	for (size_t size;
	     (size = frame_at(buf_slice(&backlog->frames), backlog->first, &oldest));) {
		if (backlog->frames.len - backlog->first - size < AGENT_BACKLOG_BYTES)
			break;
		count_dropped(backlog, oldest.type, oldest.payload.len);
		backlog->first += size;
	}
	if (backlog->first >= AGENT_BACKLOG_BYTES / 4) {
		buf_consume(&backlog->frames, backlog->first);
		backlog->last -= backlog->first;
		backlog->first = 0;
	}
}

void agent_backlog_add(struct agent_backlog *backlog, uint16_t type, struct slice data)
{
	struct buf *frames = &backlog->frames;
	struct frame newest;

	if (!buf_reserve(frames, FRAME_HEADER_BYTES + data.len)) {
		frames->failed = false;
		count_dropped(backlog, type, data.len);
		return;
	}
	if (!frame_at(buf_slice(frames), backlog->last, &newest) || newest.type != type ||
	    newest.payload.len + data.len > MERGED_FRAME_BYTES) {
		backlog->last = frames->len;
		frame_begin(frames, type);
	}
	buf_append(frames, data.data, data.len);
	frame_end(frames, backlog->last + FRAME_HEADER_BYTES);
	drop_oldest(backlog);
}

void agent_backlog_salvage(struct agent_backlog *backlog, struct slice frames, size_t sent)
{
	struct frame frame;

	for (size_t end = 0, size; (size = frame_at(frames, end, &frame));) {
		end += size;
		if (end <= sent)
			continue;
		if (frame.type == AGENT_STDOUT || frame.type == AGENT_STDERR) {
			agent_backlog_add(backlog, frame.type, frame.payload);
		} else if (frame.type == AGENT_DROPPED) {
			struct fields counts = fields_of(frame.payload);

			backlog->dropped_out += get_u64(&counts, TAG_STDOUT_BYTES);
			backlog->dropped_err += get_u64(&counts, TAG_STDERR_BYTES);
		}
	}
}

void agent_backlog_replay(struct agent_backlog *backlog, struct buf *out)
{
	if (backlog->dropped_out || backlog->dropped_err) {
		size_t begun = frame_begin(out, AGENT_DROPPED);

		put_u64(out, TAG_STDOUT_BYTES, backlog->dropped_out);
		put_u64(out, TAG_STDERR_BYTES, backlog->dropped_err);
		frame_end(out, begun);
	}
	if (backlog->frames.len)
		buf_append(out, backlog->frames.data + backlog->first,
			   backlog->frames.len - backlog->first);
	buf_free(&backlog->frames);
	*backlog = (struct agent_backlog){0};
}
