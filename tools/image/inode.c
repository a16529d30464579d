#include "tools/image/inode.h"

#include <sys/stat.h>
#include <sys/sysmacros.h>

/* What 32 signed bits and two more of epoch can hold: the years 1901 to 2446. */
#define EARLIEST_TIME ((int64_t)INT32_MIN)
#define LATEST_TIME (INT32_MAX + (3LL << 32))

/* A whole slot of the inode table. Extended attributes follow the fields. */
union inode_slot {
	struct ext2_inode base;
	struct ext2_inode_large large;
	uint8_t bytes[INODE_BYTES];
};

static void set_times(struct ext2_inode_large *inode, struct timespec time)
{
	int64_t seconds = time.tv_sec;

	if (seconds < EARLIEST_TIME)
		seconds = EARLIEST_TIME;
	if (seconds > LATEST_TIME)
		seconds = LATEST_TIME;
	uint32_t epoch = (uint32_t)((seconds - EARLIEST_TIME) >> 32);
	uint32_t extra = (uint32_t)time.tv_nsec << EXT4_EPOCH_BITS | epoch;

	inode->i_mtime = inode->i_atime = inode->i_ctime = inode->i_crtime = (uint32_t)seconds;
	inode->i_mtime_extra = inode->i_atime_extra = extra;
	inode->i_ctime_extra = inode->i_crtime_extra = extra;
}

/* Linux keeps a number that fits 16 bits in the first word, and any other in the second. */
static void set_device(struct ext2_inode *inode, const struct inode_spec *spec)
{
	uint32_t number = (uint32_t)makedev(spec->major, spec->minor);

	inode->i_block[number > UINT16_MAX] = number;
}

/* Completes `slot` from `spec`, and writes it. */
static errcode_t write_slot(ext2_filsys fs, ext2_ino_t ino, union inode_slot *slot,
			    const struct inode_spec *spec)
{
	struct ext2_inode *inode = &slot->base;

	inode->i_mode = (uint16_t)spec->mode;
	inode->i_links_count = 1;
	inode->i_uid = (uint16_t)spec->uid;
	inode->i_gid = (uint16_t)spec->gid;
	ext2fs_set_i_uid_high(*inode, spec->uid >> 16);
	ext2fs_set_i_gid_high(*inode, spec->gid >> 16);
	slot->large.i_extra_isize = sizeof(slot->large) - EXT2_GOOD_OLD_INODE_SIZE;
	set_times(&slot->large, spec->mtime);

	if (S_ISCHR(spec->mode) || S_ISBLK(spec->mode))
		set_device(inode, spec);
	if (S_ISREG(spec->mode) || S_ISDIR(spec->mode)) {
		ext2_extent_handle_t extents;

		/* Opening a blank inode's extents gives it an empty tree. */
		errcode_t code = ext2fs_extent_open2(fs, ino, inode, &extents);
		if (code)
			return code;
		ext2fs_extent_free(extents);
	}
	return ext2fs_write_inode_full(fs, ino, inode, sizeof(*slot));
}

errcode_t inode_create(struct volume *volume, const struct inode_spec *spec, ext2_ino_t *ino)
{
	ext2_filsys fs = volume->fs;
	union inode_slot slot = {.bytes = {0}};

	/* The search starts in the group of the inode that it is given. */
	errcode_t code = ext2fs_new_inode(fs, volume->inode_goal, (int)spec->mode, NULL, ino);
	if (code)
		return code;
	volume->inode_goal = *ino;
	volume->highest_inode = max_u64(volume->highest_inode, *ino);

	if (S_ISLNK(spec->mode))
		code = ext2fs_symlink(fs, EXT2_ROOT_INO, *ino, NULL, spec->target)
			       ?: ext2fs_read_inode(fs, *ino, &slot.base);
	else
		ext2fs_inode_alloc_stats2(fs, *ino, +1, S_ISDIR(spec->mode));
	return code ?: write_slot(fs, *ino, &slot, spec);
}

errcode_t inode_reset(struct volume *volume, ext2_ino_t ino, const struct inode_spec *spec)
{
	union inode_slot slot = {.bytes = {0}};

	return ext2fs_free_ext_attr(volume->fs, ino, NULL)
		       ?: write_slot(volume->fs, ino, &slot, spec);
}

errcode_t inode_set_links(struct volume *volume, ext2_ino_t ino, unsigned links)
{
	struct ext2_inode inode;
	errcode_t code = ext2fs_read_inode(volume->fs, ino, &inode);

	inode.i_links_count = (uint16_t)links;
	return code ?: ext2fs_write_inode(volume->fs, ino, &inode);
}

errcode_t inode_read_target(struct volume *volume, ext2_ino_t ino, char target[static BLOCK_BYTES])
{
	struct ext2_inode inode;
	blk64_t block;
	errcode_t code = ext2fs_read_inode(volume->fs, ino, &inode);

	if (code)
		return code;
	/* Either way, zeros follow the text. */
	if (ext2fs_is_fast_symlink(&inode)) {
		memcpy(target, inode.i_block, sizeof(inode.i_block));
		return 0;
	}
	return ext2fs_bmap2(volume->fs, ino, &inode, NULL, 0, 0, NULL, &block)
		       ?: io_channel_read_blk64(volume->fs->io, block, 1, target);
}

errcode_t inode_free(struct volume *volume, ext2_ino_t ino)
{
	ext2_filsys fs = volume->fs;
	union inode_slot blank = {.bytes = {0}};
	struct ext2_inode inode;
	errcode_t code = volume_write_batch(volume) ?: ext2fs_read_inode(fs, ino, &inode);

	if (!code && (inode.i_flags & EXT4_EXTENTS_FL))
		code = ext2fs_punch(fs, ino, &inode, NULL, 0, ~0ULL);
	if (!code)
		code = ext2fs_free_ext_attr(fs, ino, NULL);
	if (code)
		return code;
	ext2fs_inode_alloc_stats2(fs, ino, -1, S_ISDIR(inode.i_mode));
	/* Later files fill the gap, so the image grows only by what it keeps. */
	volume->block_goal = 0;
	volume->inode_goal = min_u64(volume->inode_goal, ino);
	return ext2fs_write_inode_full(fs, ino, &blank.base, sizeof(blank));
}
