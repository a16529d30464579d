/*
 * What the block device needs of its storage: where bytes are, and where they may go. The device
 * does the I/O. All calls are made on the I/O thread, with ranges that are inside the disk and
 * aligned to its block size, and none of them blocks.
 */
#pragma once

#include "vmm/base/util.h"

struct disk;

/* The first `len` bytes of a range: at `offset` in `fd`, or zeros if fd is -1. */
struct disk_span {
	int fd;
	uint64_t offset, len;
};

struct disk_ops {
	struct disk_span (*locate)(struct disk *disk, uint64_t offset, uint64_t len);
	/* These two tell the disk about a range of `write_fd`, once the I/O has succeeded. */
	void (*written)(struct disk *disk, uint64_t offset, uint64_t len);
	void (*discarded)(struct disk *disk, uint64_t offset, uint64_t len);
};

struct disk {
	const struct disk_ops *ops;
	uint64_t size;
	uint32_t block_size; /* 512 or 4096 */
	/*
	 * Takes writes, hole punches and flushes at the disk's own offsets; -1 for a read-only
	 * disk. Its owner may swap it while the device is drained.
	 */
	int write_fd;
	/* False when nothing survives a host crash anyway: a flush then succeeds at once. */
	bool flush_matters;
};
