#include "snapshot/spare.h"

#include <errno.h>
#include <linux/magic.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/vfs.h>
#include <unistd.h>

#define SLICE_PAGES 64
#define SPARE_BYTES (SPARE_PAGES * PAGE_BYTES)

static __thread sigjmp_buf *escape;

static void on_bus_error(int signal_number)
{
	if (escape)
		siglongjmp(*escape, 1);
	_exit(128 + signal_number);
}

void spare_catch_faults(void)
{
	sigaction(SIGBUS, &(struct sigaction){.sa_handler = on_bus_error, .sa_flags = SA_NODEFER},
		  NULL);
}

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

void spare_fill(struct spare *spare)
{
	uint64_t count = min_u64(SLICE_PAGES, SPARE_PAGES - spare->ready_pages);
	bool filled = !madvise(spare->mapping + spare->ready_pages * PAGE_BYTES, count * PAGE_BYTES,
			       MADV_POPULATE_WRITE);

	spare->ready_pages += filled ? count : 0;
	spare->filling = filled && spare->ready_pages < SPARE_PAGES;
}

static void copy_pages(struct spare *spare, const struct extent_map *changes, const uint8_t *ram)
{
	for (size_t i = 0; i < changes->count; i++)
		for (struct extent rest = changes->extent[i];
		     extent_has_data(&rest) && rest.count && rest.file_page < spare->ready_pages;
		     rest.count--)
			memcpy(spare->mapping + rest.file_page++ * PAGE_BYTES,
			       ram + rest.first++ * PAGE_BYTES, PAGE_BYTES);
}

uint64_t spare_store(struct spare *spare, const struct extent_map *changes, const uint8_t *ram)
{
	sigjmp_buf here;

	/* Writeback may have taken pages away, and getting them back can fail. */
	if (sigsetjmp(here, 0)) {
		spare->ready_pages = 0;
	} else {
		escape = &here;
		copy_pages(spare, changes, ram);
	}
	escape = NULL;
	return min_u64(extents_data_pages(changes), spare->ready_pages);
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
