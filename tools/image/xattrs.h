/* The extended attributes of an entry, and its POSIX ACLs, which ext4 keeps among them. */
#pragma once

#include <archive_entry.h>

#include "tools/image/volume.h"

/* The entry's mode as Linux has it: under an ACL, the group's bits are the mask. */
mode_t xattrs_entry_mode(struct archive_entry *entry);

MUST_CHECK int xattrs_copy(struct volume *volume, ext2_ino_t ino, struct archive_entry *entry,
			   struct err *err);
