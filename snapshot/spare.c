#include "snapshot/spare.h"

#include <errno.h>
#include <linux/magic.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/vfs.h>
#include <unistd.h>

#define SLICE_PAGES 64
#define MARGIN_PAGES 32

static __thread sigjmp_buf *volatile escape;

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
	/* A page that is left over must be given back while the guest is stopped. */
	uint64_t expected = max_u64(spare->recent_pages[0], spare->recent_pages[1]);
	uint64_t pages = min_u64(expected + expected / 8 + MARGIN_PAGES, SPARE_MAX_PAGES);
	void *at = spare_may_map(fd) ? mmap(NULL, pages * PAGE_BYTES, PROT_READ | PROT_WRITE,
					    MAP_SHARED, fd, 0)
				     : MAP_FAILED;

	if (at == MAP_FAILED)
		return;
	spare->mapping = at;
	spare->pages = pages;
	spare->filling = !madvise(at, pages * PAGE_BYTES, MADV_RANDOM) &&
			 !ftruncate(fd, (off_t)(pages * PAGE_BYTES));
}

void spare_fill(struct spare *spare)
{
	uint64_t count = min_u64(SLICE_PAGES, spare->pages - spare->ready_pages);
	bool filled = !madvise(spare->mapping + spare->ready_pages * PAGE_BYTES, count * PAGE_BYTES,
			       MADV_POPULATE_WRITE);

	spare->ready_pages += filled ? count : 0;
	spare->filling = filled && spare->ready_pages < spare->pages;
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

	spare->recent_pages[1] = spare->recent_pages[0];
	spare->recent_pages[0] = extents_data_pages(changes);
	/* Writeback may have taken pages away, and getting them back can fail. */
	if (sigsetjmp(here, 0)) {
		spare->ready_pages = 0;
	} else {
		escape = &here;
		copy_pages(spare, changes, ram);
	}
	escape = NULL;
	return min_u64(spare->recent_pages[0], spare->ready_pages);
}

int spare_end(struct spare *spare, int fd, uint64_t used_pages)
{
	if (!spare->mapping)
		return 0;
	munmap(spare->mapping, spare->pages * PAGE_BYTES);
	spare->mapping = NULL;
	spare->ready_pages = 0;
	spare->filling = false;
	return used_pages < spare->pages && ftruncate(fd, (off_t)(used_pages * PAGE_BYTES)) ? -errno
											    : 0;
}
