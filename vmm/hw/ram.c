#include "vmm/hw/ram.h"

#include <sys/mman.h>
#include <unistd.h>

#include "vmm/base/text.h"

#define GUARD_BYTES (2 * MIB)

int ram_init(struct ram *ram, const struct ram_layout *layout, struct err *err)
{
	*ram = (struct ram){.layout = *layout, .grain = (uint64_t)getpagesize() / PAGE_BYTES};
	for (size_t i = 0; i < layout->count; i++)
		ram->size += layout->region[i].size;

	uint8_t *area = mmap(NULL, ram->size + 2 * GUARD_BYTES, PROT_NONE,
			     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	int rc = area == MAP_FAILED ? -errno : 0;

	if (!rc) {
		ram->host = area + GUARD_BYTES;
		rc = ram_remap(ram, (struct page_run){0, ram->size / PAGE_BYTES}, -1, 0);
	}
	if (!rc)
		rc = pageset_init(&ram->dirty, ram->size / PAGE_BYTES);
	if (rc) {
		err_sys(err, rc, "cannot map %s of guest memory", format_size(ram->size).text);
		ram_fini(ram);
	}
	return rc;
}

void ram_fini(struct ram *ram)
{
	if (ram->host)
		munmap(ram->host - GUARD_BYTES, ram->size + 2 * GUARD_BYTES);
	pageset_fini(&ram->dirty);
	ram->host = NULL;
}

void *ram_at(const struct ram *ram, struct gpa address, uint64_t len)
{
	uint8_t *host = ram->host;

	for (size_t i = 0; i < ram->layout.count; i++) {
		const struct ram_region *region = &ram->layout.region[i];
		uint64_t offset = address.value - region->start.value;

		if (address.value >= region->start.value && offset < region->size)
			return range_fits(offset, len, region->size) ? host + offset : NULL;
		host += region->size;
	}
	return NULL;
}

struct page_run ram_widen(const struct ram *ram, struct page_run pages)
{
	uint64_t first = pages.first & -ram->grain;

	return (struct page_run){
		first, ((pages.first + pages.count + ram->grain - 1) & -ram->grain) - first};
}

struct page_run ram_narrow(const struct ram *ram, struct page_run pages)
{
	uint64_t first = (pages.first + ram->grain - 1) & -ram->grain;

	return (struct page_run){first,
				 max_u64((pages.first + pages.count) & -ram->grain, first) - first};
}

void ram_mark_dirty(struct ram *ram, const void *host, uint64_t len)
{
	if (!len)
		return;

	uint64_t first = ram_page_of(ram, host);
	uint64_t last = ram_page_of(ram, (const uint8_t *)host + len - 1);
	struct page_run pages = ram_widen(ram, (struct page_run){first, last - first + 1});

	pageset_add(&ram->dirty, pages.first, pages.count);
}

int ram_read(const struct ram *ram, struct gpa address, void *to, uint64_t len)
{
	const void *host = ram_at(ram, address, len);

	if (!host)
		return -EFAULT;
	memcpy(to, host, len);
	return 0;
}

int ram_write(struct ram *ram, struct gpa address, const void *from, uint64_t len)
{
	void *host = ram_at(ram, address, len);

	if (!host)
		return -EFAULT;
	memcpy(host, from, len);
	ram_mark_dirty(ram, host, len);
	return 0;
}

int ram_remap(struct ram *ram, struct page_run pages, int fd, uint64_t file_page)
{
	if (!ram_can_map(ram, pages, fd < 0 ? 0 : file_page))
		return -EINVAL;

	int flags = MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE | (fd < 0 ? MAP_ANONYMOUS : 0);
	void *at = mmap(ram->host + pages.first * PAGE_BYTES, pages.count * PAGE_BYTES,
			PROT_READ | PROT_WRITE, flags, fd, (off_t)(file_page * PAGE_BYTES));

	return at == MAP_FAILED ? -errno : 0;
}

int ram_unmap_from_guest(struct ram *ram, struct err *err)
{
	if (mprotect(ram->host, ram->size, PROT_READ) ||
	    mprotect(ram->host, ram->size, PROT_READ | PROT_WRITE))
		return err_sys(err, errno, "cannot protect the guest's memory");
	return 0;
}

void ram_drop(struct ram *ram, struct page_run pages)
{
	pages = ram_narrow(ram, pages);
	madvise(ram->host + pages.first * PAGE_BYTES, pages.count * PAGE_BYTES, MADV_DONTNEED);
	pageset_add(&ram->dirty, pages.first, pages.count);
}
