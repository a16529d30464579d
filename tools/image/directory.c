/*
 * libext2fs extends a hashed index but never starts one, and searches a plain directory from its
 * start for every new name. So a directory that will outgrow one block begins as an empty index.
 */
#include "tools/image/directory.h"

#include <sys/stat.h>

#include "tools/image/file_writer.h"

#define DOT_ENTRIES_BYTES (EXT2_DIR_REC_LEN(1) + EXT2_DIR_REC_LEN(2))

void directory_plan_add(struct directory_plan *plan, const char *name, mode_t type)
{
	plan->name_bytes += EXT2_DIR_REC_LEN(strlen(name));
	plan->subdirectories += S_ISDIR(type);
}

/* The root of an index hides in the unused end of "..". This one sends every hash to block 1. */
static void add_index_root(ext2_filsys fs, char *block)
{
	struct ext2_dx_root_info *info = (void *)(block + DOT_ENTRIES_BYTES);
	struct ext2_dx_entry *first = (void *)(info + 1);
	struct ext2_dx_countlimit counts = {
		.limit =
			htole16((BLOCK_BYTES - DOT_ENTRIES_BYTES - sizeof(*info)) / sizeof(*first)),
		.count = htole16(1),
	};

	info->hash_version = fs->super->s_def_hash_version;
	info->info_length = sizeof(*info);
	/* The counts take the place of the first entry's hash. */
	memcpy(&first->hash, &counts, sizeof(counts));
	first->block = htole32(1);
}

static errcode_t write_first_blocks(struct file_writer *writer, ext2_ino_t parent, bool indexed)
{
	ext2_filsys fs = writer->volume->fs;
	char *head = NULL, *leaf = NULL;
	errcode_t code = ext2fs_new_dir_block(fs, writer->ino, parent, &head);

	if (!code && indexed) {
		writer->inode.i_flags |= EXT2_INDEX_FL;
		add_index_root(fs, head);
		code = ext2fs_new_dir_block(fs, 0, 0, &leaf);
	}
	if (!code)
		code = file_writer_put(writer, 0, head, BLOCK_BYTES);
	if (!code && leaf)
		code = file_writer_put(writer, BLOCK_BYTES, leaf, BLOCK_BYTES);
	ext2fs_free_mem(&head);
	ext2fs_free_mem(&leaf);
	return code ?: file_writer_finish(writer, writer->position);
}

errcode_t directory_begin(struct volume *volume, ext2_ino_t ino, ext2_ino_t parent,
			  const struct directory_plan *plan)
{
	bool indexed = DOT_ENTRIES_BYTES + plan->name_bytes > BLOCK_BYTES;
	unsigned links = 2 + plan->subdirectories;
	struct file_writer writer;
	errcode_t code = file_writer_init(&writer, volume, ino);

	/* With dir_nlink, 1 stands for too many to count. */
	writer.inode.i_links_count = links > EXT2_LINK_MAX ? 1 : (uint16_t)links;
	if (!code)
		code = write_first_blocks(&writer, parent, indexed);
	file_writer_fini(&writer);
	return code ?: volume_write_batch(volume);
}

static int entry_type(mode_t type)
{
	switch (type) {
	case S_IFDIR:
		return EXT2_FT_DIR;
	case S_IFLNK:
		return EXT2_FT_SYMLINK;
	case S_IFCHR:
		return EXT2_FT_CHRDEV;
	case S_IFBLK:
		return EXT2_FT_BLKDEV;
	case S_IFIFO:
		return EXT2_FT_FIFO;
	case S_IFSOCK:
		return EXT2_FT_SOCK;
	default:
		return EXT2_FT_REG_FILE;
	}
}

errcode_t directory_add(struct volume *volume, ext2_ino_t directory, const char *name,
			ext2_ino_t ino, mode_t type)
{
	return ext2fs_link(volume->fs, directory, name, ino, entry_type(type));
}
