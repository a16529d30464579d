/* Making, changing and freeing the inodes of a volume. Their names are the tree's business. */
#pragma once

#include "tools/image/volume.h"

struct inode_spec {
	mode_t mode; /* with the type */
	uint32_t uid, gid;
	struct timespec mtime;
	uint32_t major, minor; /* of a device */
	const char *target;    /* of a symbolic link */
};

/* Makes an inode with one link and, unless it is a symbolic link, no content. */
MUST_CHECK errcode_t inode_create(struct volume *volume, const struct inode_spec *spec,
				  ext2_ino_t *ino);
/* Starts an inode that has no content afresh, without its extended attributes. */
MUST_CHECK errcode_t inode_reset(struct volume *volume, ext2_ino_t ino,
				 const struct inode_spec *spec);
MUST_CHECK errcode_t inode_set_links(struct volume *volume, ext2_ino_t ino, unsigned links);
MUST_CHECK errcode_t inode_read_target(struct volume *volume, ext2_ino_t ino,
				       char target[static BLOCK_BYTES]);
MUST_CHECK errcode_t inode_free(struct volume *volume, ext2_ino_t ino);
