#include "tools/mcp/clip.h"

#include <inttypes.h>

#define MAX_CONTINUATIONS 3

static bool continues_character(struct slice text, size_t at)
{
	return at < text.len && (text.data[at] & 0xc0) == 0x80;
}

size_t cut_before(struct slice text, size_t at)
{
	for (int i = 0; i < MAX_CONTINUATIONS && at && continues_character(text, at); i++)
		at--;
	return at;
}

size_t cut_after(struct slice text, size_t at)
{
	for (int i = 0; i < MAX_CONTINUATIONS && continues_character(text, at); i++)
		at++;
	return at;
}

void clip_add(struct clip *clip, struct slice bytes)
{
	size_t last = min_u64(bytes.len, clip->limit);

	if (!bytes.len)
		return;
	clip->total += bytes.len;
	buf_append(&clip->head, bytes.data, min_u64(bytes.len, clip->limit - clip->head.len));
	buf_append(&clip->tail, bytes.data + bytes.len - last, last);
	if (clip->tail.len > 2 * clip->limit)
		buf_consume(&clip->tail, clip->tail.len - clip->limit);
}

void clip_render(const struct clip *clip, size_t budget, struct buf *out)
{
	struct slice head = buf_slice(&clip->head), tail = buf_slice(&clip->tail);

	out->failed |= clip->head.failed || clip->tail.failed;
	if (out->failed || clip->total <= budget) {
		buf_append(out, head.data, head.len);
		return;
	}

	size_t first = cut_before(head, budget / 2);
	size_t last = tail.len - cut_after(tail, tail.len - budget / 2);

	buf_append(out, head.data, first);
	buf_printf(out, "\n[cut: %" PRIu64 " of %" PRIu64 " bytes are left out here]\n",
		   clip->total - first - last, clip->total);
	buf_append(out, tail.data + tail.len - last, last);
}

void clip_free(struct clip *clip)
{
	buf_free(&clip->head);
	buf_free(&clip->tail);
}
