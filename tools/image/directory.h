/* Writes a directory whose names are all known. */
#pragma once

#include "tools/image/volume.h"

/* What a directory is going to hold. Zero-initialise it. */
struct directory_plan {
	uint64_t name_bytes;
	unsigned subdirectories;
};

void directory_plan_add(struct directory_plan *plan, const char *name, mode_t type);

/* Gives the directory `ino` its first blocks and its link count. */
MUST_CHECK errcode_t directory_begin(struct volume *volume, ext2_ino_t ino, ext2_ino_t parent,
				     const struct directory_plan *plan);
MUST_CHECK errcode_t directory_add(struct volume *volume, ext2_ino_t directory, const char *name,
				   ext2_ino_t ino, mode_t type);
