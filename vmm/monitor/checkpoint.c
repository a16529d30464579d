/* The monitor's side of checkpoint and rollback. */
#include "vmm/monitor/state.h"

static void put_changes(struct buf *out, uint16_t tag, const struct extent_map *map)
{
	size_t begun = put_begin(out, tag);

	extents_encode(map, out);
	put_end(out, begun);
}

static int seal(struct monitor *monitor, int layer_fd, struct buf *reply, struct err *err)
{
	struct changes changes = {0};
	size_t begun = put_begin(reply, MONITOR_MACHINE);
	int rc = monitor_save(monitor, reply, err);

	put_end(reply, begun);
	if (!rc)
		rc = live_seal(&monitor->live, layer_fd, &changes, err);
	put_changes(reply, MONITOR_MEMORY_CHANGES, &changes.map[SPACE_MEMORY]);
	put_changes(reply, MONITOR_DISK_CHANGES, &changes.map[SPACE_DISK]);
	put_u64(reply, MONITOR_TOP_SEALED, changes.top_sealed);
	changes_free(&changes);
	return rc;
}

void monitor_take_spare(struct monitor *monitor, struct request *request)
{
	monitor->layer_fd = frame_fds_take_last(&request->fds);
	spare_begin(&monitor->live.memory.spare, monitor->layer_fd);
}

int monitor_checkpoint(struct monitor *monitor, struct request *request, struct err *err)
{
	SCOPED_BUF reply = {0};
	int layer = request->fds.count ? frame_fds_take_last(&request->fds)
				       : fd_take(&monitor->layer_fd);
	int rc = layer >= 0 ? monitor_stop(monitor, err)
			    : err_sys(err, EMFILE, "the monitor cannot take a new layer");
	bool stopped = !rc;

	if (stopped)
		rc = seal(monitor, layer, &reply, err);
	/* Before the reply: the keeper checks that no writer is left. */
	ignore_failure(spare_end(&monitor->live.memory.spare, layer, 0));
	fd_close(&layer);
	if (!rc) {
		monitor_send(FRAME_OK, &reply);
		return 0;
	}
	monitor_send_error(rc, err);
	if (stopped)
		monitor_resume(monitor);
	return 0;
}

int monitor_commit(struct monitor *monitor, struct request *request, struct err *err)
{
	SCOPED_MANIFEST manifest = {0};
	int rc =
		manifest_decode_unsummed(&manifest, get_bytes(&request->in, MONITOR_MANIFEST), err);

	if (!rc)
		rc = live_commit(&monitor->live, &manifest.content, &request->fds, err);
	if (!rc)
		monitor_resume(monitor);
	return rc;
}

int monitor_abort(struct monitor *monitor, struct request *request, struct err *err)
{
	int rc = live_abort(&monitor->live, &request->fds, err);

	if (!rc)
		monitor_resume(monitor);
	return rc;
}

int monitor_rollback(struct monitor *monitor, struct request *request, struct err *err)
{
	SCOPED_MANIFEST target = {0};
	struct slice vm_state;
	int rc = manifest_decode_unsummed(&target, get_bytes(&request->in, MONITOR_MANIFEST), err);

	if (!rc)
		rc = monitor_find_vm_state(buf_slice(&target.machine), &vm_state, err);
	if (!rc)
		rc = vm_check_loadable(&monitor->vm, vm_state, err);
	if (!rc)
		rc = monitor_stop(monitor, err);
	if (rc) {
		monitor_send_error(rc, err);
		return 0;
	}

	/* From here on a failure would leave a mixture, so it ends the sandbox. */
	rc = live_rollback(&monitor->live, &target.content, &request->fds,
			   get_u64(&request->in, MONITOR_SAME_BYTES), err);
	if (!rc && get_u64(&request->in, MONITOR_UNMAP))
		rc = ram_unmap_from_guest(&monitor->ram, err);
	if (!rc)
		rc = monitor_load(monitor, buf_slice(&target.machine), err);
	if (rc)
		return err_wrap(err, rc, "a rollback failed half-way");
	monitor_send(FRAME_OK, &(struct buf){0});
	live_trim_top(&monitor->live);
	if (!get_u64_or(&request->in, MONITOR_PARK, false))
		monitor_resume(monitor);
	return 0;
}
