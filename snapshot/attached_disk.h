/* An attached image as a disk. It has nowhere to write, and its layers are open only for reading.
 */
#pragma once

#include "snapshot/view.h"
#include "vmm/hw/disk.h"

struct attached_disk {
	struct disk disk;
	const struct view *view;
	uint64_t first_page; /* in SPACE_ATTACHED */
};

/* Makes a disk for each of a sound list of attachments, and returns how many there are. */
size_t attached_disks_init(struct attached_disk *disks, const struct view *view, struct slice list);
