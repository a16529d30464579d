#include "snapshot/working_set.h"

#define RUN_BYTES 8

void working_set_free(struct working_set *set)
{
	buf_free(&set->read);
	buf_free(&set->written);
	buf_free(&set->learned);
}

struct slice working_set_written(const struct working_set *set)
{
	return buf_slice(set->learned.len ? &set->learned : &set->written);
}

void working_set_inherit(struct working_set *child, const struct working_set *parent)
{
	buf_append(&child->read, parent->read.data, parent->read.len);
	buf_append(&child->written, parent->written.data, parent->written.len);
}

void page_list_append(struct buf *list, struct page_run run)
{
	uint8_t *last = list->len ? list->data + list->len - RUN_BYTES : NULL, bytes[RUN_BYTES];

	if (last && load_le32(last) + load_le32(last + 4) == run.first) {
		store_le32(last + 4, load_le32(last + 4) + (uint32_t)run.count);
		return;
	}
	store_le32(bytes, (uint32_t)run.first);
	store_le32(bytes + 4, (uint32_t)run.count);
	buf_append(list, bytes, sizeof(bytes));
}

bool page_list_next(struct slice *rest, struct page_run *run)
{
	if (rest->len < RUN_BYTES)
		return false;
	*run = (struct page_run){load_le32(rest->data), load_le32(rest->data + 4)};
	*rest = (struct slice){rest->data + RUN_BYTES, rest->len - RUN_BYTES};
	return true;
}

bool page_list_is_sound(struct slice list, uint64_t pages)
{
	uint64_t end = 0, total = 0;

	for (struct page_run run; page_list_next(&list, &run); end = run.first + run.count)
		if (!run.count || run.first < end || !range_fits(run.first, run.count, pages) ||
		    (total += run.count) > WORKING_SET_MAX_PAGES)
			return false;
	return !list.len;
}

void page_list_subtract(struct buf *out, struct slice list, struct slice without)
{
	struct page_run hole = {0};

	for (struct page_run run; page_list_next(&list, &run);) {
		for (uint64_t page = run.first; page < run.first + run.count; page++) {
			while (hole.first + hole.count <= page && page_list_next(&without, &hole))
				continue;
			if (page - hole.first >= hole.count)
				page_list_append(out, (struct page_run){page, 1});
		}
	}
}
