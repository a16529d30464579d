/* Writes the bytes of one inode, front to back. Blocks of zeros become holes. */
#pragma once

#include "tools/image/volume.h"

struct file_writer {
	struct volume *volume;
	ext2_ino_t ino;
	struct ext2_inode inode;
	ext2_extent_handle_t extents;
	struct ext2fs_extent growing; /* not yet in `extents` */
	uint64_t position;            /* the end of what has been given */
	bool has_partial;             /* `partial` is the block that `position` lies in */
	uint8_t partial[BLOCK_BYTES];
};

/* The inode must have no blocks. Call file_writer_fini whatever the result. */
MUST_CHECK errcode_t file_writer_init(struct file_writer *writer, struct volume *volume,
				      ext2_ino_t ino);
/* `offset` must not be less than writer->position. */
MUST_CHECK errcode_t file_writer_put(struct file_writer *writer, uint64_t offset, const void *data,
				     size_t len);
/* Gives the file its length, which must not be less than writer->position. */
MUST_CHECK errcode_t file_writer_finish(struct file_writer *writer, uint64_t size);
void file_writer_fini(struct file_writer *writer);
