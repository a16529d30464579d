/* The disk workload, as both the guest's program and the host know it. */
#pragma once

#include "vmm/base/util.h"

#define LARGE_BLOCK MIB
/* A random pass moves this share of the file, and so takes about as long as a sequential one. */
#define RANDOM_SHARE 8

/* The first also fills the file. */
static const struct disk_pass {
	const char *name;
	uint64_t block_bytes;
	bool random, writes;
} disk_passes[] = {
	{"1 MiB sequential write", LARGE_BLOCK, false, true},
	{"1 MiB sequential read", LARGE_BLOCK, false, false},
	{"4 KiB random write", PAGE_BYTES, true, true},
	{"4 KiB random read", PAGE_BYTES, true, false},
};

static inline uint64_t disk_pass_requests(const struct disk_pass *pass, uint64_t file_bytes)
{
	return file_bytes / pass->block_bytes / (pass->random ? RANDOM_SHARE : 1);
}
