#include "snapshot/live.h"

#include <unistd.h>

#include "snapshot/restore.h"
#include "vmm/base/fd.h"

void changes_free(struct changes *changes)
{
	for (int space = 0; space < SPACE_WRITABLE_COUNT; space++)
		extents_free(&changes->map[space]);
}

int live_init(struct live *live, struct ram *ram, struct manifest *manifest, struct frame_fds *fds,
	      struct err *err)
{
	SCOPED_FD top = frame_fds_take_last(fds);

	*live = (struct live){.disk.disk.write_fd = -1};

	int rc = view_switch(&live->view, &manifest->content, fds);

	live->attached_count =
		attached_disks_init(live->attached, &live->view, buf_slice(&manifest->attachments));
	if (!rc)
		rc = cow_disk_init(&live->disk, &live->view, fd_take(&top));
	if (!rc)
		rc = memory_init(&live->memory, ram, &live->view);
	if (!rc)
		rc = restore_memory(&live->memory, &manifest->working_set);
	return rc ? err_sys(err, rc, "cannot map the snapshot") : 0;
}

void live_fini(struct live *live)
{
	memory_fini(&live->memory);
	cow_disk_fini(&live->disk);
	view_close(&live->view);
}

int live_seal(struct live *live, int layer_fd, struct changes *changes, struct err *err)
{
	int rc = memory_seal(&live->memory, layer_fd, &changes->map[SPACE_MEMORY]);

	if (rc)
		return err_sys(err, rc, "cannot write the sandbox's memory to the store");
	changes->top_sealed = cow_disk_list_changes(&live->disk, &changes->map[SPACE_DISK]);
	if (changes->top_sealed)
		fd_close(&live->disk.disk.write_fd);
	return 0;
}

int live_abort(struct live *live, struct frame_fds *fds, struct err *err)
{
	int *top = &live->disk.disk.write_fd;

	if (*top < 0)
		*top = frame_fds_take_last(fds);
	return *top < 0 ? err_set(err, EBADF, "the sandbox's disk could not be opened again") : 0;
}

int live_commit(struct live *live, struct content *content, struct frame_fds *fds, struct err *err)
{
	int rc = live_abort(live, fds, err);

	if (rc)
		return rc;
	rc = view_switch(&live->view, content, fds);
	if (rc)
		return err_sys(err, rc, "cannot take on a new layer");
	memory_commit(&live->memory);
	cow_disk_forget_changes(&live->disk);
	return 0;
}

int live_rollback(struct live *live, struct content *content, struct frame_fds *fds,
		  bool same_bytes, struct err *err)
{
	struct page_run written = {0};

	if (!same_bytes)
		memory_mark_differences(&live->memory, content);

	int rc = view_switch(&live->view, content, fds);

	if (!rc)
		rc = memory_revert(&live->memory);
	live->top_has_leftovers |= pageset_next(&live->disk.changed, &written);
	cow_disk_forget_changes(&live->disk);
	return rc ? err_sys(err, rc, "cannot put the sandbox's memory back") : 0;
}

void live_trim_top(struct live *live)
{
	/* Not to zero: ext4 takes that for a file being replaced, and writes it out when closed. */
	if (live->top_has_leftovers && !ftruncate(live->disk.disk.write_fd, PAGE_BYTES))
		live->top_has_leftovers = false;
}
