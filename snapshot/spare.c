#include "snapshot/spare.h"

#include <errno.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/vfs.h>
#include <unistd.h>

#define SLICE_PAGES 64
#define SPARE_BYTES (SPARE_PAGES * PAGE_BYTES)

bool spare_may_map(int fd)
{
	struct statfs info;

	return !fstatfs(fd, &info) &&
	       (info.f_type == EXT4_SUPER_MAGIC || info.f_type == XFS_SUPER_MAGIC ||
		info.f_type == TMPFS_MAGIC);
}

void spare_begin(struct spare *spare, int fd)
{
	void *at = spare_may_map(fd)
			   ? mmap(NULL, SPARE_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0)
			   : MAP_FAILED;

	*spare = (struct spare){0};
	if (at == MAP_FAILED)
		return;
	spare->mapping = at;
	spare->filling = !madvise(at, SPARE_BYTES, MADV_RANDOM) && !ftruncate(fd, SPARE_BYTES);
}

static bool populate(struct spare *spare, uint64_t first, uint64_t count)
{
	return !madvise(spare->mapping + first * PAGE_BYTES, count * PAGE_BYTES,
			MADV_POPULATE_WRITE);
}

void spare_fill(struct spare *spare)
{
	uint64_t count = min_u64(SLICE_PAGES, SPARE_PAGES - spare->ready_pages);
	bool filled = populate(spare, spare->ready_pages, count);

	spare->ready_pages += filled ? count : 0;
	spare->filling = filled && spare->ready_pages < SPARE_PAGES;
}

uint64_t spare_claim(struct spare *spare, uint64_t wanted)
{
	uint64_t count = min_u64(wanted, spare->ready_pages);

	/* Again, because writeback may have taken the pages away since. */
	return count && populate(spare, 0, count) ? count : 0;
}

int spare_end(struct spare *spare, int fd, uint64_t used_pages)
{
	if (!spare->mapping)
		return 0;
	munmap(spare->mapping, SPARE_BYTES);
	*spare = (struct spare){0};
	return used_pages < SPARE_PAGES && ftruncate(fd, (off_t)(used_pages * PAGE_BYTES)) ? -errno
											   : 0;
}
