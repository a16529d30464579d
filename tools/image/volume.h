/*
 * An ext4 file system under construction, in a file.
 *
 * The source is a stream, so the size is known only at the end. The volume therefore starts at
 * the largest size allowed, fills from the bottom, and is cut down when it is finished. That
 * moves nothing, because no group's metadata depends on how many groups follow it.
 */
#pragma once

#include <sys/types.h>

#include <ext2fs/ext2fs.h>

#include "vmm/base/err.h"

#define BLOCK_BYTES 4096U
#define INODE_BYTES 256U

struct volume {
	ext2_filsys fs;
	int fd; /* borrowed */
	ext2_ino_t highest_inode, inode_goal;
	blk64_t block_goal;

	/* Adjacent data blocks that await one write, whichever files they belong to. */
	uint8_t *batch;
	blk64_t batch_first;
	unsigned batch_blocks;
	uint64_t blocks_since_writeback;
};

/* Formats the empty file `fd`. Call volume_fini whatever the result. */
MUST_CHECK int volume_init(struct volume *volume, int fd, struct err *err);
/* Cuts the file system down to what it holds, and writes all of it out. */
MUST_CHECK int volume_finish(struct volume *volume, struct err *err);
void volume_fini(struct volume *volume);

/* Stores `data` in a free block, and tells which. */
MUST_CHECK errcode_t volume_add_block(struct volume *volume, const void *data, blk64_t *block);
/* Must come before libext2fs reads or frees a block that volume_add_block gave. */
MUST_CHECK errcode_t volume_write_batch(struct volume *volume);
/* The block after a group's own metadata. */
blk64_t volume_group_data_start(ext2_filsys fs, dgrp_t group);
/* The block after the last one that a file uses. The directories must have been written. */
blk64_t volume_data_end(ext2_filsys fs);

/* Turns a result of libext2fs into 0, or a message and a negative errno. */
MUST_CHECK int volume_result(errcode_t code, struct err *err);
