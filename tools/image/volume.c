#include "tools/image/volume.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "tools/image/bounds.h"
#include "vmm/base/fd.h"

/* A quarter more than the data, for metadata and for the unused ends of blocks. */
#define LARGEST_BLOCKS (IMAGE_MAX_DATA_BYTES / BLOCK_BYTES / 4 * 5)
/* mke2fs's default. Growth repeats the groups, so it holds at every size. */
#define BYTES_PER_INODE 16384
/* Linux recounts every group for each flex group that it adds, so few and large is cheap. */
#define LOG_GROUPS_PER_FLEX 8
#define BATCH_BLOCKS 64
#define WRITEBACK_BLOCKS (8 * MIB / BLOCK_BYTES)

/* Room for a guest to make its mount points on a disk that is no larger than the image. */
#define SPARE_BLOCKS (2 * MIB / BLOCK_BYTES)
#define SPARE_INODES 256
/* Linux keeps a fiftieth of the blocks for itself, up to this many. */
#define KERNEL_RESERVE_BLOCKS 4096

int volume_result(errcode_t code, struct err *err)
{
	switch (code) {
	case 0:
		return 0;
	case ENOSPC:
	case EDQUOT:
	case EXT2_ET_SHORT_WRITE:
		return err_set(err, ENOSPC,
			       "no space left on the store's disk (free some, or set VMM_HOME)");
	case EXT2_ET_EA_NO_SPACE:
		return err_set(err, E2BIG, "its extended attributes exceed the limit of 4 KiB");
	case EXT2_ET_DIR_NO_SPACE:
		return err_set(err, EFBIG, "a directory has more names than ext4 can index");
	default:
		if (code < EXT2_ET_BASE)
			return err_sys(err, (int)code, "cannot write the image");
		return err_set(err, EIO, "cannot write the image: %s", error_message(code));
	}
}

/*
 * meta_bg lets the guest add groups without reserved descriptor blocks, and gdt_csum lets it
 * leave their tables unwritten. metadata_csum would cost a checksum on every access, and 64bit
 * matters only past 16 TiB.
 */
static struct ext2_super_block format_parameters(void)
{
	return (struct ext2_super_block){
		.s_rev_level = EXT2_DYNAMIC_REV,
		.s_log_block_size = __builtin_ctz(BLOCK_BYTES / EXT2_MIN_BLOCK_SIZE),
		.s_inode_size = INODE_BYTES,
		.s_blocks_count = LARGEST_BLOCKS,
		.s_inodes_count = LARGEST_BLOCKS * BLOCK_BYTES / BYTES_PER_INODE,
		.s_max_mnt_count = -1,
		.s_default_mount_opts = EXT2_DEFM_XATTR_USER | EXT2_DEFM_ACL,
		.s_feature_compat = EXT2_FEATURE_COMPAT_EXT_ATTR | EXT2_FEATURE_COMPAT_DIR_INDEX,
		.s_feature_incompat = EXT2_FEATURE_INCOMPAT_FILETYPE |
				      EXT2_FEATURE_INCOMPAT_META_BG |
				      EXT3_FEATURE_INCOMPAT_EXTENTS | EXT4_FEATURE_INCOMPAT_FLEX_BG,
		.s_feature_ro_compat =
			EXT2_FEATURE_RO_COMPAT_SPARSE_SUPER | EXT2_FEATURE_RO_COMPAT_LARGE_FILE |
			EXT4_FEATURE_RO_COMPAT_HUGE_FILE | EXT4_FEATURE_RO_COMPAT_GDT_CSUM |
			EXT4_FEATURE_RO_COMPAT_DIR_NLINK | EXT4_FEATURE_RO_COMPAT_EXTRA_ISIZE,
	};
}

static errcode_t format(struct volume *volume)
{
	struct ext2_super_block parameters = format_parameters();
	char fd_name[16];

	/* libext2fs reads an inode's block before it writes it, so the holes must exist. */
	if (ftruncate(volume->fd, LARGEST_BLOCKS * BLOCK_BYTES) < 0)
		return errno;
	/* It also closes the descriptor that it is given. */
	int own_fd = fcntl(volume->fd, F_DUPFD_CLOEXEC, 0);
	if (own_fd < 0)
		return errno;
	snprintf(fd_name, sizeof(fd_name), "%d", own_fd);
	errcode_t code = ext2fs_initialize(fd_name, EXT2_FLAG_64BITS, &parameters,
					   unixfd_io_manager, &volume->fs);
	if (code)
		return code;

	ext2_filsys fs = volume->fs;
	code = ext2fs_allocate_tables(fs);
	if (code)
		return code;
	/* Only now, so that each group holds its own tables. The guest packs those that it adds. */
	fs->super->s_log_groups_per_flex = LOG_GROUPS_PER_FLEX;
	fs->super->s_def_hash_version = EXT2_HASH_HALF_MD4;
	random_bytes(fs->super->s_hash_seed, sizeof(fs->super->s_hash_seed));
	random_bytes(fs->super->s_uuid, sizeof(fs->super->s_uuid));
	for (ext2_ino_t ino = 1; ino < EXT2_FIRST_INODE(fs->super); ino++)
		ext2fs_inode_alloc_stats2(fs, ino, +1, ino == EXT2_ROOT_INO);
	return 0;
}

int volume_init(struct volume *volume, int fd, struct err *err)
{
	*volume = (struct volume){.fd = fd, .batch = malloc(BATCH_BLOCKS * BLOCK_BYTES)};
	initialize_ext2_error_table();
	return volume_result(volume->batch ? format(volume) : ENOMEM, err);
}

void volume_fini(struct volume *volume)
{
	if (volume->fs)
		ext2fs_free(volume->fs);
	free(volume->batch);
	*volume = (struct volume){.fd = -1};
}

errcode_t volume_write_batch(struct volume *volume)
{
	unsigned count = volume->batch_blocks;

	if (count == 0)
		return 0;
	volume->batch_blocks = 0;
	volume->blocks_since_writeback += count;
	if (volume->blocks_since_writeback >= WRITEBACK_BLOCKS) {
		/* Keeps the disk busy meanwhile. The final flush reports any failure. */
		sync_file_range(volume->fd, 0, (off_t)volume->batch_first * BLOCK_BYTES,
				SYNC_FILE_RANGE_WRITE);
		volume->blocks_since_writeback = 0;
	}
	return io_channel_write_blk64(volume->fs->io, volume->batch_first, (int)count,
				      volume->batch);
}

errcode_t volume_add_block(struct volume *volume, const void *data, blk64_t *block)
{
	errcode_t code = ext2fs_new_block2(volume->fs, volume->block_goal, NULL, block);

	if (code)
		return code;
	ext2fs_block_alloc_stats2(volume->fs, *block, +1);
	volume->block_goal = *block + 1;

	if (volume->batch_blocks == BATCH_BLOCKS ||
	    *block != volume->batch_first + volume->batch_blocks) {
		code = volume_write_batch(volume);
		volume->batch_first = *block;
	}
	memcpy(volume->batch + (size_t)volume->batch_blocks++ * BLOCK_BYTES, data, BLOCK_BYTES);
	return code;
}

blk64_t volume_group_data_start(ext2_filsys fs, dgrp_t group)
{
	return ext2fs_inode_table_loc(fs, group) + fs->inode_blocks_per_group;
}

blk64_t volume_data_end(ext2_filsys fs)
{
	dgrp_t group = fs->group_desc_count - 1;
	blk64_t block;

	while (ext2fs_find_first_set_block_bitmap2(fs->block_map,
						   volume_group_data_start(fs, group),
						   ext2fs_group_last_block2(fs, group), &block))
		group--;
	block = ext2fs_group_last_block2(fs, group);
	while (!ext2fs_test_block_bitmap2(fs->block_map, block))
		block--;
	return block + 1;
}

static blk64_t blocks_needed(const struct volume *volume)
{
	ext2_filsys fs = volume->fs;
	blk64_t blocks = volume_data_end(fs);

	blocks += min_u64(blocks / 50, KERNEL_RESERVE_BLOCKS) + SPARE_BLOCKS;
	blocks = min_u64(blocks, LARGEST_BLOCKS);

	dgrp_t last_group = max_u64(ext2fs_group_of_blk2(fs, blocks - 1),
				    ext2fs_group_of_ino(fs, volume->highest_inode + SPARE_INODES));
	blocks = max_u64(blocks, volume_group_data_start(fs, last_group) + 1);
	return round_up(blocks, MIB / BLOCK_BYTES);
}

/* Drops everything from `blocks` on, which no file may use. */
static errcode_t shrink(ext2_filsys fs, blk64_t blocks)
{
	struct ext2_super_block *super = fs->super;
	dgrp_t last = ext2fs_group_of_blk2(fs, blocks - 1), groups = last + 1;
	blk64_t groups_end = EXT2_GROUPS_TO_BLOCKS(super, groups);

	ext2fs_bg_free_blocks_count_set(
		fs, last, ext2fs_bg_free_blocks_count(fs, last) - (groups_end - blocks));
	/* Its bitmap must be written, since that marks where the file system ends. */
	ext2fs_bg_flags_clear(fs, last, EXT2_BG_BLOCK_UNINIT);
	for (dgrp_t group = groups; group < fs->group_desc_count; group++)
		memset(ext2fs_group_desc(fs, fs->group_desc, group), 0, EXT2_DESC_SIZE(super));

	fs->group_desc_count = groups;
	fs->desc_blocks = ext2fs_div_ceil(groups, EXT2_DESC_PER_BLOCK(super));
	ext2fs_blocks_count_set(super, blocks);
	super->s_inodes_count = groups * super->s_inodes_per_group;
	ext2fs_free_blocks_count_set(super, 0);
	super->s_free_inodes_count = 0;
	for (dgrp_t group = 0; group < groups; group++) {
		ext2fs_free_blocks_count_add(super, ext2fs_bg_free_blocks_count(fs, group));
		super->s_free_inodes_count += ext2fs_bg_free_inodes_count(fs, group);
		/* The tables began as holes, so the guest need not clear them. */
		ext2fs_bg_flags_set(fs, group, EXT2_BG_INODE_ZEROED);
	}

	return ext2fs_resize_block_bitmap2(blocks - 1, groups_end - 1, fs->block_map)
		       ?: ext2fs_resize_inode_bitmap2(super->s_inodes_count, super->s_inodes_count,
						      fs->inode_map);
}

/* What replaced files held should neither take room nor be there for a guest to find. */
static errcode_t erase_free_blocks(const struct volume *volume)
{
	ext2fs_block_bitmap used = volume->fs->block_map;
	blk64_t last = ext2fs_blocks_count(volume->fs->super) - 1, first, end = 0;

	while (end <= last && !ext2fs_find_first_zero_block_bitmap2(used, end, last, &first)) {
		if (ext2fs_find_first_set_block_bitmap2(used, first, last, &end))
			end = last + 1;
		if (fallocate(volume->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
			      (off_t)first * BLOCK_BYTES, (off_t)(end - first) * BLOCK_BYTES) < 0)
			return errno == EOPNOTSUPP ? 0 : errno;
	}
	return 0;
}

int volume_finish(struct volume *volume, struct err *err)
{
	ext2_filsys fs = volume->fs;
	blk64_t blocks = blocks_needed(volume);
	errcode_t code = volume_write_batch(volume);

	if (!code)
		code = shrink(fs, blocks);
	if (!code)
		code = ext2fs_set_gdt_csum(fs);
	if (!code)
		code = ext2fs_flush(fs);
	if (!code)
		code = erase_free_blocks(volume);
	if (!code && ftruncate(volume->fd, (off_t)blocks * BLOCK_BYTES) < 0)
		code = errno;
	return volume_result(code, err);
}
