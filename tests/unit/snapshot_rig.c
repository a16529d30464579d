#include "tests/unit/snapshot_rig.h"

#include <ftw.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "snapshot/archive.h"
#include "snapshot/collect.h"
#include "snapshot/layer.h"
#include "vmm/base/fd.h"
#include "vmm/base/text.h"

#define PAGE_WORDS (PAGE_BYTES / sizeof(uint64_t))

struct store rig_store;
struct err rig_err;
uint64_t rig_grain = 1;

int rig_open_store(void **state)
{
	/* In RAM, because these tests flush thousands of times. */
	char path[] = "/dev/shm/vmm-test-XXXXXX";
	struct rlimit files;

	(void)state;
	getrlimit(RLIMIT_NOFILE, &files);
	files.rlim_cur = files.rlim_max;
	setrlimit(RLIMIT_NOFILE, &files);
	return mkdtemp(path) ? store_open_at(&rig_store, path, &rig_err) : -1;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk)
{
	(void)status;
	(void)type;
	(void)walk;
	return remove(path);
}

int rig_remove_store(void **state)
{
	(void)state;
	store_close(&rig_store);
	return nftw(rig_store.path, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

static int count_file(void *count, const char *name)
{
	(void)name;
	++*(size_t *)count;
	return 0;
}

size_t rig_count_files(const char *folder)
{
	size_t count = 0;

	assert_int_equal(store_each(&rig_store, folder, count_file, &count), 0);
	return count;
}

void rig_collect(void)
{
	struct collection removed;

	assert_ok(store_collect(&rig_store, true, 0, &removed, &rig_err));
}

/* An even stamp sets a single word, so that a comparison that stops early is caught. */
static const void *page_of(uint32_t stamp)
{
	static uint64_t page[PAGE_WORDS];

	if (!stamp)
		return zero_page;
	memset(page, stamp % 2 ? (int)(stamp & 0xff) : 0, sizeof(page));
	page[stamp / 2 % PAGE_WORDS] = stamp;
	return page;
}

static int take_handover(struct handover *handover, struct manifest *manifest)
{
	return manifest_decode_unsummed(manifest, buf_slice(&handover->manifest), &rig_err);
}

static int start(struct rig **out, struct manifest *source)
{
	const struct ram_layout layout = {2, {{{0}, MIN_MEMORY / 2}, {{4 * GIB}, MIN_MEMORY / 2}}};
	struct rig *rig = calloc(1, sizeof(*rig));
	struct sandbox_record record = {0};
	SCOPED_HANDOVER handover = {0};
	SCOPED_MANIFEST received = {0};

	assert_non_null(rig);
	sandbox_new_id(record.id);
	memcpy(rig->id, record.id, sizeof(rig->id));
	rig->spare = rig->chain.top_fd = rig->live.disk.disk.write_fd = -1;
	assert_ok(ram_init(&rig->ram, &layout, &rig_err));
	rig->ram.grain = max_u64(rig->ram.grain, rig_grain);
	rig->folder = sandbox_dir_create(&rig_store, &record, &rig_err);

	int rc = rig->folder < 0 ? rig->folder
				 : chain_init(&rig->chain, &rig_store, sandbox_folder(rig->id),
					      source, source->id, &handover, &rig_err);

	if (!rc)
		rc = take_handover(&handover, &received);
	if (!rc)
		rc = live_init(&rig->live, &rig->ram, &received, &handover.fds, &rig_err);
	if (rc)
		rig_destroy(rig);
	*out = rc ? NULL : rig;
	return rc;
}

struct rig *rig_boot(void)
{
	SCOPED_MANIFEST blank = {.id = new_id(), .tree = new_id(), .cpus = 1};
	SCOPED_BUF encoded = {0};
	struct rig *rig;

	extents_append(&blank.content.map[SPACE_MEMORY], RIG_MEMORY_PAGES, EXTENT_ZERO, 0);
	extents_append(&blank.content.map[SPACE_DISK], RIG_DISK_PAGES, EXTENT_ZERO, 0);
	assert_ok(store_add(&rig_store, &blank, &encoded, &rig_err));
	assert_ok(start(&rig, &blank));
	return rig;
}

int rig_try_restore(struct rig **rig, const char *path)
{
	SCOPED_MANIFEST source = {0};
	int rc = store_load(&rig_store, path, &source, &rig_err);

	*rig = NULL;
	return rc ? rc : start(rig, &source);
}

struct rig *rig_restore(const char *path, const struct model *model)
{
	struct rig *rig;

	assert_ok(rig_try_restore(&rig, path));
	rig->model = *model;
	return rig;
}

void rig_destroy(struct rig *rig)
{
	assert_ok(spare_end(&rig->live.memory.spare, rig->spare, 0));
	fd_close(&rig->spare);
	live_fini(&rig->live);
	chain_fini(&rig->chain);
	ram_fini(&rig->ram);
	sandbox_dir_remove(&rig_store, rig->id);
	fd_close(&rig->folder);
	free(rig);
}

static struct gpa address_of(uint64_t page)
{
	return (struct gpa){page < RIG_HIGH_PAGE ? page * PAGE_BYTES
						 : 4 * GIB + (page - RIG_HIGH_PAGE) * PAGE_BYTES};
}

void rig_write(struct rig *rig, enum space space, struct page_run pages, uint32_t stamp)
{
	struct disk *disk = &rig->live.disk.disk;

	for (uint64_t page = pages.first; page < pages.first + pages.count; page++) {
		if (space == SPACE_MEMORY) {
			assert_ok(
				ram_write(&rig->ram, address_of(page), page_of(stamp), PAGE_BYTES));
			rig->model.memory[page] = stamp;
		} else if (!fd_pwrite_all(disk->write_fd, page_of(stamp), PAGE_BYTES,
					  page * PAGE_BYTES)) {
			disk->ops->written(disk, page * PAGE_BYTES, PAGE_BYTES);
			rig->model.disk[page] = stamp;
		} else {
			fail_msg("cannot write page %" PRIu64 " of the disk", page);
		}
		stamp += stamp != 0;
	}
}

void rig_release(struct rig *rig, enum space space, struct page_run pages)
{
	struct disk *disk = &rig->live.disk.disk;
	uint32_t *stamps = space == SPACE_MEMORY ? rig->model.memory : rig->model.disk;

	/* No hole is punched, as on a file system that cannot: holes must carry no meaning. */
	if (space == SPACE_MEMORY)
		memory_release(&rig->live.memory, pages);
	else
		disk->ops->discarded(disk, pages.first * PAGE_BYTES, pages.count * PAGE_BYTES);
	pages = space == SPACE_MEMORY ? ram_narrow(&rig->ram, pages) : pages;
	memset(stamps + pages.first, 0, pages.count * sizeof(*stamps));
}

void rig_prepare_spare(struct rig *rig, unsigned slices)
{
	struct spare *spare = &rig->live.memory.spare;

	if (rig->spare < 0) {
		assert_ok(rig->spare = chain_begin_checkpoint(&rig->chain, &rig_err));
		spare_begin(spare, rig->spare);
	}
	while (slices-- && spare->filling)
		spare_fill(spare);
}

static int seal(struct rig *rig, struct changes *changes)
{
	SCOPED_FD layer = rig->spare >= 0 ? fd_take(&rig->spare)
					  : chain_begin_checkpoint(&rig->chain, &rig_err);

	return layer < 0 ? layer : live_seal(&rig->live, layer, changes, &rig_err);
}

static void abort_checkpoint(struct rig *rig, const struct changes *changes)
{
	struct frame_fds top = {0};

	chain_abort_checkpoint(&rig->chain, changes->top_sealed, &top);
	assert_ok(live_abort(&rig->live, &top, &rig_err));
}

void rig_seal_and_abort(struct rig *rig)
{
	struct changes changes = {0};

	assert_ok(seal(rig, &changes));
	abort_checkpoint(rig, &changes);
	changes_free(&changes);
}

int rig_checkpoint(struct rig *rig, const char *name)
{
	struct store_path reference = store_path("snapshots", name ? name : "");
	SCOPED_HANDOVER handover = {0};
	SCOPED_MANIFEST received = {0};
	SCOPED_MANIFEST next = {0};
	struct changes changes = {0};
	int rc = seal(rig, &changes);

	manifest_begin_child(&next, &rig->chain.head);
	text_copy(next.name, sizeof(next.name), name ? name : "");
	buf_printf(&next.machine, "registers");
	if (!rc)
		rc = chain_publish(&rig->chain, &next, &changes, name ? reference.text : NULL,
				   &handover, &rig_err);
	if (rc) {
		abort_checkpoint(rig, &changes);
	} else {
		assert_ok(take_handover(&handover, &received));
		assert_ok(live_commit(&rig->live, &received.content, &handover.fds, &rig_err));
	}
	changes_free(&changes);
	return rc;
}

void rig_rollback(struct rig *rig, const char *path, const struct model *model)
{
	SCOPED_HANDOVER handover = {0};
	SCOPED_MANIFEST received = {0};
	SCOPED_MANIFEST target = {0};

	assert_ok(store_load(&rig_store, path, &target, &rig_err));
	assert_ok(chain_prepare_rollback(&rig->chain, &target, &handover, &rig_err));
	assert_ok(take_handover(&handover, &received));
	assert_ok(live_rollback(&rig->live, &received.content, &handover.fds,
				target.id == rig->chain.head.id, &rig_err));
	live_trim_top(&rig->live);
	assert_ok(chain_finish_rollback(&rig->chain, &target, &rig_err));
	rig->model = *model;
}

static void check_page(const char *space, uint64_t page, const void *bytes, uint32_t stamp)
{
	if (memcmp(bytes, page_of(stamp), PAGE_BYTES) != 0)
		fail_msg("page %" PRIu64 " of %s should have stamp %u", page, space, stamp);
}

void rig_check(struct rig *rig)
{
	static uint8_t bytes[RIG_DISK_PAGES * PAGE_BYTES];
	struct disk *disk = &rig->live.disk.disk;

	madvise(rig->ram.host, rig->ram.size, MADV_POPULATE_READ); /* only for speed */
	for (uint64_t page = 0; page < RIG_MEMORY_PAGES; page++)
		check_page("memory", page, ram_at(&rig->ram, address_of(page), PAGE_BYTES),
			   rig->model.memory[page]);
	for (uint64_t page = 0; page < RIG_DISK_PAGES;) {
		struct disk_span span =
			disk->ops->locate(disk, page * PAGE_BYTES, disk->size - page * PAGE_BYTES);

		assert_in_range(span.len, PAGE_BYTES, disk->size - page * PAGE_BYTES);
		if (span.fd >= 0)
			assert_int_equal(fd_pread_all(span.fd, bytes, span.len, span.offset), 0);
		for (uint64_t at = 0; at < span.len; at += PAGE_BYTES, page++)
			check_page("disk", page, span.fd < 0 ? zero_page : bytes + at,
				   rig->model.disk[page]);
	}
}

void rig_check_snapshot(const char *name, const struct model *model)
{
	struct rig *rig = rig_restore(store_path("snapshots", name).text, model);

	rig_check(rig);
	rig_destroy(rig);
}

int rig_export(const char *name)
{
	int fd = memfd_create("export", MFD_CLOEXEC);

	assert_ok(archive_export(&rig_store, name, &(struct archive){.fd = fd}, &rig_err));
	lseek(fd, 0, SEEK_SET);
	return fd;
}

int rig_import(int fd, const char *name)
{
	char chosen[NAME_BYTES];

	text_copy(chosen, sizeof(chosen), name);
	lseek(fd, 0, SEEK_SET);
	return archive_import(&rig_store, &(struct archive){.fd = fd}, chosen, &rig_err);
}

void rig_remove_snapshot(const char *name)
{
	assert_int_equal(unlinkat(rig_store.dir, store_path("snapshots", name).text, 0), 0);
}
