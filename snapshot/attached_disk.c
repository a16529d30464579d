#include "snapshot/attached_disk.h"

#include "snapshot/attachment.h"

static struct disk_span locate(struct disk *disk, uint64_t offset, uint64_t len)
{
	const struct attached_disk *attached = CONTAINER_OF(disk, struct attached_disk, disk);
	const struct view *view = attached->view;
	uint64_t page = attached->first_page + offset / PAGE_BYTES;
	struct extent part =
		extents_at(&view->content.map[SPACE_ATTACHED], page, page + len / PAGE_BYTES);

	return (struct disk_span){extent_has_data(&part) ? view->fd[part.layer] : -1,
				  part.file_page * PAGE_BYTES, part.count * PAGE_BYTES};
}

static const struct disk_ops attached_disk_ops = {.locate = locate};

size_t attached_disks_init(struct attached_disk *disks, const struct view *view, struct slice list)
{
	uint64_t page = 0;
	size_t count = 0;

	for (struct attachment one; attachment_next(&list, &one); page += one.pages)
		disks[count++] = (struct attached_disk){
			.disk = {.ops = &attached_disk_ops,
				 .size = one.pages * PAGE_BYTES,
				 .block_size = PAGE_BYTES,
				 .write_fd = -1},
			.view = view,
			.first_page = page,
		};
	return count;
}
