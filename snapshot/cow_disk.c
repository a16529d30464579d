#include "snapshot/cow_disk.h"

#include "vmm/base/fd.h"

/* The changed pages that start at `page`, as far as they are alike. */
static struct extent changed_at(const struct cow_disk *cow, uint64_t page, uint64_t limit)
{
	return (struct extent){
		.count = (uint32_t)pageset_span(&cow->discarded, page, limit),
		.layer = pageset_has(&cow->discarded, page) ? EXTENT_ZERO : 0,
		.file_page = (uint32_t)page,
	};
}

static struct disk_span locate(struct disk *disk, uint64_t offset, uint64_t len)
{
	const struct cow_disk *cow = CONTAINER_OF(disk, struct cow_disk, disk);
	uint64_t page = offset / PAGE_BYTES;
	uint64_t count = pageset_span(&cow->changed, page, len / PAGE_BYTES);
	bool changed = pageset_has(&cow->changed, page);
	struct extent part =
		changed ? changed_at(cow, page, count)
			: extents_at(&cow->view->content.map[SPACE_DISK], page, page + count);
	struct disk_span span = {-1, part.file_page * PAGE_BYTES, part.count * PAGE_BYTES};

	if (extent_has_data(&part))
		span.fd = changed ? disk->write_fd : cow->view->fd[part.layer];
	return span;
}

static void written(struct disk *disk, uint64_t offset, uint64_t len)
{
	struct cow_disk *cow = CONTAINER_OF(disk, struct cow_disk, disk);

	pageset_add(&cow->changed, offset / PAGE_BYTES, len / PAGE_BYTES);
	pageset_remove(&cow->discarded, offset / PAGE_BYTES, len / PAGE_BYTES);
}

static void discarded(struct disk *disk, uint64_t offset, uint64_t len)
{
	struct cow_disk *cow = CONTAINER_OF(disk, struct cow_disk, disk);

	pageset_add(&cow->changed, offset / PAGE_BYTES, len / PAGE_BYTES);
	pageset_add(&cow->discarded, offset / PAGE_BYTES, len / PAGE_BYTES);
}

static const struct disk_ops cow_disk_ops = {
	.locate = locate,
	.written = written,
	.discarded = discarded,
};

int cow_disk_init(struct cow_disk *cow, const struct view *view, int top_fd)
{
	uint64_t pages = view->content.map[SPACE_DISK].pages;

	/* A top dies with its sandbox, and a snapshot has a flush of its own. */
	*cow = (struct cow_disk){
		.disk = {.ops = &cow_disk_ops,
			 .size = pages * PAGE_BYTES,
			 .block_size = PAGE_BYTES,
			 .write_fd = top_fd,
			 .flush_matters = false},
		.view = view,
	};

	int rc = pageset_init(&cow->changed, pages);

	if (!rc)
		rc = pageset_init(&cow->discarded, pages);
	if (rc)
		cow_disk_fini(cow);
	return rc;
}

void cow_disk_fini(struct cow_disk *cow)
{
	pageset_fini(&cow->changed);
	pageset_fini(&cow->discarded);
	fd_close(&cow->disk.write_fd);
}

int cow_disk_grow(struct cow_disk *cow, uint64_t bytes)
{
	if (bytes <= cow->disk.size)
		return 0;

	int rc = pageset_grow(&cow->changed, bytes / PAGE_BYTES);

	if (!rc && !(rc = pageset_grow(&cow->discarded, bytes / PAGE_BYTES)))
		cow->disk.size = bytes;
	return rc;
}

bool cow_disk_list_changes(const struct cow_disk *cow, struct extent_map *changes)
{
	bool has_data = false;

	for (struct page_run run = {0}; pageset_next(&cow->changed, &run);) {
		extents_append(changes, run.first - changes->pages, EXTENT_UNCHANGED, 0);
		for (uint64_t end = run.first + run.count; changes->pages < end;) {
			struct extent part = changed_at(cow, changes->pages, end - changes->pages);

			extents_append(changes, part.count, part.layer, part.file_page);
			has_data |= extent_has_data(&part);
		}
	}
	extents_append(changes, cow->changed.pages - changes->pages, EXTENT_UNCHANGED, 0);
	return has_data;
}

void cow_disk_forget_changes(struct cow_disk *cow)
{
	pageset_clear(&cow->changed);
	pageset_clear(&cow->discarded);
}
