/* ext2fs_file_write would search the extent tree and make a system call for every block. */
#include "tools/image/content.h"

errcode_t content_init(struct content *content, struct volume *volume, ext2_ino_t ino)
{
	*content = (struct content){.volume = volume, .ino = ino};
	return ext2fs_read_inode(volume->fs, ino, &content->inode)
		       ?: ext2fs_extent_open2(volume->fs, ino, &content->inode, &content->extents);
}

void content_fini(struct content *content)
{
	ext2fs_extent_free(content->extents);
	content->extents = NULL;
}

static errcode_t close_extent(struct content *content)
{
	struct ext2fs_extent extent = content->growing;

	if (extent.e_len == 0)
		return 0;
	content->growing.e_len = 0;

	errcode_t code = ext2fs_iblk_add_blocks(content->volume->fs, &content->inode, extent.e_len);
	if (!code)
		code = ext2fs_extent_insert(content->extents, EXT2_EXTENT_INSERT_AFTER, &extent);
	return code ?: ext2fs_extent_fix_parents(content->extents);
}

static bool is_zero_block(const uint8_t *data)
{
	return data[0] == 0 && memcmp(data, data + 1, BLOCK_BYTES - 1) == 0;
}

static errcode_t store_block(struct content *content, uint64_t index, const uint8_t *data)
{
	struct ext2fs_extent *growing = &content->growing;
	blk64_t block;

	if (is_zero_block(data))
		return 0;
	errcode_t code = volume_add_block(content->volume, data, &block);
	if (code)
		return code;

	if (index != growing->e_lblk + growing->e_len ||
	    block != growing->e_pblk + growing->e_len || growing->e_len == EXT_INIT_MAX_LEN) {
		code = close_extent(content);
		*growing = (struct ext2fs_extent){.e_lblk = index, .e_pblk = block};
	}
	growing->e_len++;
	return code;
}

static errcode_t store_partial(struct content *content)
{
	if (!content->has_partial)
		return 0;
	content->has_partial = false;
	return store_block(content, (content->position - 1) / BLOCK_BYTES, content->partial);
}

errcode_t content_write(struct content *content, uint64_t offset, const void *data, size_t len)
{
	const uint8_t *next = data;
	errcode_t code = 0;

	if (offset / BLOCK_BYTES != content->position / BLOCK_BYTES)
		code = store_partial(content);
	while (len > 0 && !code) {
		size_t within = offset % BLOCK_BYTES, step = min_u64(len, BLOCK_BYTES - within);

		content->position = offset + step;
		if (step == BLOCK_BYTES) {
			code = store_block(content, offset / BLOCK_BYTES, next);
		} else {
			if (!content->has_partial)
				memset(content->partial, 0, BLOCK_BYTES);
			content->has_partial = true;
			memcpy(content->partial + within, next, step);
			if (within + step == BLOCK_BYTES)
				code = store_partial(content);
		}
		offset += step;
		next += step;
		len -= step;
	}
	return code;
}

errcode_t content_finish(struct content *content, uint64_t size)
{
	ext2_filsys fs = content->volume->fs;
	errcode_t code = store_partial(content);

	if (!code)
		code = close_extent(content);
	if (!code)
		code = ext2fs_inode_size_set(fs, &content->inode, (ext2_off64_t)size);
	return code ?: ext2fs_write_inode(fs, content->ino, &content->inode);
}
