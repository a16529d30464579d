#include "tools/image/compact.h"

/* Gaps stay if they are less than this much, plus a sixteenth of the image. */
#define TOLERATED_BLOCKS (4 * MIB / BLOCK_BYTES)

struct move {
	struct volume *volume;
	blk64_t boundary; /* blocks from here on move below it */
	errcode_t code;
};

/* Where the data would end if there were no gaps. */
static blk64_t packed_end(ext2_filsys fs, blk64_t end)
{
	blk64_t low = 0, high = end;

	for (;;) {
		dgrp_t group = ext2fs_group_of_blk2(fs, high - 1);
		blk64_t data_start = volume_group_data_start(fs, group);

		if (ext2fs_find_first_zero_block_bitmap2(fs->block_map, low, high - 1, &low))
			return high;
		if (high <= data_start)
			high = ext2fs_group_first_block2(fs, group);
		else
			low += !!ext2fs_test_block_bitmap2(fs->block_map, --high);
		if (low >= high)
			return high;
	}
}

static errcode_t move_block(const struct move *move, blk64_t *block)
{
	struct volume *volume = move->volume;
	uint8_t data[BLOCK_BYTES];
	blk64_t old = *block;
	errcode_t code = io_channel_read_blk64(volume->fs->io, old, 1, data)
				 ?: volume_add_block(volume, data, block);

	if (!code)
		ext2fs_block_alloc_stats2(volume->fs, old, -1);
	return code;
}

static int visit_block(ext2_filsys fs, blk64_t *block, e2_blkcnt_t index, blk64_t parent,
		       int parent_offset, void *context)
{
	struct move *move = context;

	(void)fs, (void)parent, (void)parent_offset;
	if (*block < move->boundary)
		return 0;
	move->code = move_block(move, block);
	/* A node of the extent tree is about to be read from its new place. */
	if (!move->code && index < 0)
		move->code = volume_write_batch(move->volume);
	return move->code ? BLOCK_ABORT : BLOCK_CHANGED;
}

static errcode_t move_inode(struct move *move, ext2_ino_t ino)
{
	ext2_filsys fs = move->volume->fs;
	struct ext2_inode inode;
	errcode_t code = ext2fs_read_inode(fs, ino, &inode);
	blk64_t attributes = code ? 0 : ext2fs_file_acl_block(fs, &inode);

	if (attributes >= move->boundary) {
		code = move_block(move, &attributes);
		ext2fs_file_acl_block_set(fs, &inode, attributes);
		code = code ?: ext2fs_write_inode(fs, ino, &inode);
	}
	if (code || !ext2fs_inode_has_valid_blocks2(fs, &inode))
		return code;
	return ext2fs_block_iterate3(fs, ino, 0, NULL, visit_block, move) ?: move->code;
}

errcode_t compact_volume(struct volume *volume)
{
	ext2_filsys fs = volume->fs;
	blk64_t end = volume_data_end(fs);
	struct move move = {volume, .boundary = packed_end(fs, end)};

	if (end - move.boundary < TOLERATED_BLOCKS + end / 16)
		return 0;

	errcode_t code = volume_write_batch(volume);
	volume->block_goal = 0;
	for (ext2_ino_t ino = EXT2_ROOT_INO; !code && ino <= volume->highest_inode; ino++)
		if (ext2fs_test_inode_bitmap2(fs->inode_map, ino))
			code = move_inode(&move, ino);
	return code;
}
