/* ext2fs_file_write would search the extent tree and make a system call for every block. */
#include "tools/image/file_writer.h"

errcode_t file_writer_init(struct file_writer *writer, struct volume *volume, ext2_ino_t ino)
{
	*writer = (struct file_writer){.volume = volume, .ino = ino};
	return ext2fs_read_inode(volume->fs, ino, &writer->inode)
		       ?: ext2fs_extent_open2(volume->fs, ino, &writer->inode, &writer->extents);
}

void file_writer_fini(struct file_writer *writer)
{
	ext2fs_extent_free(writer->extents);
	writer->extents = NULL;
}

static errcode_t close_extent(struct file_writer *writer)
{
	struct ext2fs_extent extent = writer->growing;

	if (extent.e_len == 0)
		return 0;
	writer->growing.e_len = 0;

	errcode_t code = ext2fs_iblk_add_blocks(writer->volume->fs, &writer->inode, extent.e_len);
	if (!code)
		code = ext2fs_extent_insert(writer->extents, EXT2_EXTENT_INSERT_AFTER, &extent);
	return code ?: ext2fs_extent_fix_parents(writer->extents);
}

static bool is_zero_block(const uint8_t *data)
{
	return data[0] == 0 && memcmp(data, data + 1, BLOCK_BYTES - 1) == 0;
}

static errcode_t store_block(struct file_writer *writer, uint64_t index, const uint8_t *data)
{
	struct ext2fs_extent *growing = &writer->growing;
	blk64_t block;

	if (is_zero_block(data))
		return 0;
	errcode_t code = volume_add_block(writer->volume, data, &block);
	if (code)
		return code;

	if (index != growing->e_lblk + growing->e_len ||
	    block != growing->e_pblk + growing->e_len || growing->e_len == EXT_INIT_MAX_LEN) {
		code = close_extent(writer);
		*growing = (struct ext2fs_extent){.e_lblk = index, .e_pblk = block};
	}
	growing->e_len++;
	return code;
}

static errcode_t store_partial(struct file_writer *writer)
{
	if (!writer->has_partial)
		return 0;
	writer->has_partial = false;
	return store_block(writer, (writer->position - 1) / BLOCK_BYTES, writer->partial);
}

errcode_t file_writer_put(struct file_writer *writer, uint64_t offset, const void *data, size_t len)
{
	const uint8_t *next = data;
	errcode_t code = 0;

	if (offset / BLOCK_BYTES != writer->position / BLOCK_BYTES)
		code = store_partial(writer);
	while (len > 0 && !code) {
		size_t within = offset % BLOCK_BYTES, step = min_u64(len, BLOCK_BYTES - within);

		writer->position = offset + step;
		if (step == BLOCK_BYTES) {
			code = store_block(writer, offset / BLOCK_BYTES, next);
		} else {
			if (!writer->has_partial)
				memset(writer->partial, 0, BLOCK_BYTES);
			writer->has_partial = true;
			memcpy(writer->partial + within, next, step);
			if (within + step == BLOCK_BYTES)
				code = store_partial(writer);
		}
		offset += step;
		next += step;
		len -= step;
	}
	return code;
}

errcode_t file_writer_finish(struct file_writer *writer, uint64_t size)
{
	ext2_filsys fs = writer->volume->fs;
	errcode_t code = store_partial(writer);

	if (!code)
		code = close_extent(writer);
	if (!code)
		code = ext2fs_inode_size_set(fs, &writer->inode, (ext2_off64_t)size);
	return code ?: ext2fs_write_inode(fs, writer->ino, &writer->inode);
}
