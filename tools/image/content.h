/* Writes the bytes of one inode, front to back. Blocks of zeros become holes. */
#pragma once

#include "tools/image/volume.h"

struct content {
	struct volume *volume;
	ext2_ino_t ino;
	struct ext2_inode inode;
	ext2_extent_handle_t extents;
	struct ext2fs_extent growing; /* not yet in `extents` */
	uint64_t position;            /* the end of what has been given */
	bool has_partial;             /* `partial` is the block that `position` lies in */
	uint8_t partial[BLOCK_BYTES];
};

/* The inode must have no blocks. Call content_fini whatever the result. */
MUST_CHECK errcode_t content_init(struct content *content, struct volume *volume, ext2_ino_t ino);
/* `offset` must not be less than content->position. */
MUST_CHECK errcode_t content_write(struct content *content, uint64_t offset, const void *data,
				   size_t len);
/* Gives the file its length, which must not be less than content->position. */
MUST_CHECK errcode_t content_finish(struct content *content, uint64_t size);
void content_fini(struct content *content);
