#include "snapshot/attachment.h"

#include "snapshot/manifest.h"

enum {
	LIST_ATTACHMENT = 1,
};

enum {
	ATTACHMENT_IMAGE = 1,
	ATTACHMENT_PATH = 2,
	ATTACHMENT_IMAGE_ID = 3,
	ATTACHMENT_PAGES = 4,
};

void attachment_put(struct buf *list, const struct attachment *attachment)
{
	size_t begun = put_begin(list, LIST_ATTACHMENT);

	put_str(list, ATTACHMENT_IMAGE, attachment->image);
	put_str(list, ATTACHMENT_PATH, attachment->path);
	put_u64(list, ATTACHMENT_IMAGE_ID, attachment->image_id);
	put_u64(list, ATTACHMENT_PAGES, attachment->pages);
	put_end(list, begun);
}

bool attachment_next(struct slice *rest, struct attachment *attachment)
{
	struct slice after = *rest;
	struct field field;

	if (!field_next(&after, &field))
		return false;

	struct fields in = fields_of(field.value);

	attachment->image = get_str(&in, ATTACHMENT_IMAGE);
	attachment->path = get_str(&in, ATTACHMENT_PATH);
	attachment->image_id = get_u64(&in, ATTACHMENT_IMAGE_ID);
	attachment->pages = get_u64_max(&in, ATTACHMENT_PAGES, MAX_DISK / PAGE_BYTES);
	if (in.bad || field.tag != LIST_ATTACHMENT)
		return false;
	*rest = after;
	return true;
}

bool attachments_are_sound(struct slice list, uint64_t pages)
{
	uint64_t count = 0, covered = 0;

	for (struct attachment one; attachment_next(&list, &one); covered += one.pages)
		if (++count > MAX_ATTACHMENTS || !one.pages || one.path[0] != '/' ||
		    strlen(one.path) > ATTACHMENT_PATH_MAX_CHARS ||
		    strlen(one.image) > NAME_MAX_CHARS)
			return false;
	return !list.len && covered == pages;
}

bool attachments_equal(struct slice a, struct slice b)
{
	return slices_equal(a, b);
}
