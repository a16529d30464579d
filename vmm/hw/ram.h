/*
 * Guest RAM: one private mapping that the guest sees as one or two regions, and the record of
 * which pages have changed. A "page" is an index into the mapping, so it knows nothing of the
 * hole between the regions.
 */
#pragma once

#include "vmm/base/err.h"
#include "vmm/base/pageset.h"

/* A guest-physical address. It has its own type so that it cannot pass for a host one. */
struct gpa {
	uint64_t value;
};

#define RAM_MAX_REGIONS 2

struct ram_region {
	struct gpa start;
	uint64_t size;
};

struct ram_layout {
	size_t count;
	struct ram_region region[RAM_MAX_REGIONS]; /* each a multiple of 1 MiB */
};

struct ram {
	uint8_t *host;
	uint64_t size;
	struct ram_layout layout;
	/* Pages in one of the host's, which is the least that it can map, free or log. */
	uint64_t grain;
	/* Written since the last checkpoint, in whole grains. Guarded by the loop's lock. */
	struct pageset dirty;
};

/* Maps zeroed RAM between two guard areas. */
MUST_CHECK int ram_init(struct ram *ram, const struct ram_layout *layout, struct err *err);
void ram_fini(struct ram *ram);

/* The one door to guest RAM: NULL unless all of [address, address + len) is in one region. */
void *ram_at(const struct ram *ram, struct gpa address, uint64_t len);

/*
 * KVM logs only the guest's own writes. Call this after every write by the host, with a range
 * that came from ram_at; for asynchronous I/O, when it completes, even with an error.
 */
void ram_mark_dirty(struct ram *ram, const void *host, uint64_t len);

/* Copy in or out, marking writes. -EFAULT outside RAM. */
MUST_CHECK int ram_read(const struct ram *ram, struct gpa address, void *to, uint64_t len);
MUST_CHECK int ram_write(struct ram *ram, struct gpa address, const void *from, uint64_t len);

static inline uint64_t ram_page_of(const struct ram *ram, const void *host)
{
	return (uint64_t)((const uint8_t *)host - ram->host) / PAGE_BYTES;
}

/* The whole grains that cover a run, and those that lie inside it. */
struct page_run ram_widen(const struct ram *ram, struct page_run pages);
struct page_run ram_narrow(const struct ram *ram, struct page_run pages);

static inline bool ram_can_map(const struct ram *ram, struct page_run pages, uint64_t file_page)
{
	return !((pages.first | pages.count | file_page) & (ram->grain - 1));
}

/*
 * Replace pages with a private view of a file, or with zeros (fd -1), freeing what was there.
 * -EINVAL unless ram_can_map.
 */
MUST_CHECK int ram_remap(struct ram *ram, struct page_run pages, int fd, uint64_t file_page);
/* Has KVM forget its mappings, so that its log shows every page that the guest then touches. */
MUST_CHECK int ram_unmap_from_guest(struct ram *ram, struct err *err);
/* Frees whole grains with no new mapping. They get what the old one has, and so count as dirty. */
void ram_drop(struct ram *ram, struct page_run pages);
