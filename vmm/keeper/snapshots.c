/* The keeper's side of checkpoint, rollback and pause. */
#include <unistd.h>

#include "snapshot/flush.h"
#include "vmm/base/fd.h"
#include "vmm/base/text.h"
#include "vmm/keeper/state.h"

/* A real one is a few KiB for each vCPU. */
#define MACHINE_MAX_BYTES (4 * MIB)
/* Leaves the CPU to the children of a fork first. */
#define SPARE_DELAY_NS (100 * NS_PER_MS)

static int send_layer_file(struct keeper *keeper, uint16_t type, struct err *err)
{
	struct frame_fds layer;

	layer.count = 1;
	layer.fd[0] = chain_begin_checkpoint(&keeper->chain, err);
	if (layer.fd[0] < 0)
		return layer.fd[0];

	int rc = keeper_send(keeper, type, &(struct buf){0}, &layer, err);

	frame_fds_close(&layer);
	return rc;
}

void keeper_send_spare(struct keeper *keeper)
{
	struct err ignored; /* the checkpoint will try again, and report */

	if (keeper->spare_due)
		keeper->spare_sent = !send_layer_file(keeper, MONITOR_SPARE, &ignored);
	keeper->spare_due = 0;
}

/* After success the guest is stopped, and stays so until it is told to commit or abort. */
static int ask_to_seal(struct keeper *keeper, struct buf *storage, struct fields *reply,
		       struct err *err)
{
	int rc = keeper->spare_sent
			 ? keeper_send(keeper, MONITOR_CHECKPOINT, &(struct buf){0}, NULL, err)
			 : send_layer_file(keeper, MONITOR_CHECKPOINT, err);

	keeper->spare_sent = false;
	keeper->spare_due = 0;
	if (!rc)
		rc = keeper_await(keeper, storage, reply, err);
	if (rc && keeper->chain.memory_layer_id)
		chain_abort_checkpoint(&keeper->chain, false, NULL);
	return rc;
}

static int read_sealed(struct fields *reply, struct manifest *next, struct changes *changes,
		       struct err *err)
{
	struct slice machine = get_bytes(reply, MONITOR_MACHINE);

	changes->top_sealed = get_u64(reply, MONITOR_TOP_SEALED);
	if (extents_decode(&changes->map[SPACE_MEMORY], get_bytes(reply, MONITOR_MEMORY_CHANGES)) ||
	    extents_decode(&changes->map[SPACE_DISK], get_bytes(reply, MONITOR_DISK_CHANGES)) ||
	    reply->bad || !machine.len || machine.len > MACHINE_MAX_BYTES)
		return err_set(err, EPROTO,
			       "the monitor's description of the machine is malformed");
	buf_append(&next->machine, machine.data, machine.len);
	return 0;
}

static void abort_checkpoint(struct keeper *keeper, bool top_sealed)
{
	struct frame_fds top = {0};
	struct err ignored; /* the sandbox has ended then, with its own reason */

	chain_abort_checkpoint(&keeper->chain, top_sealed, &top);
	ignore_failure(keeper_send(keeper, MONITOR_ABORT, &(struct buf){0}, &top, &ignored));
	frame_fds_close(&top);
}

/* Publishes `next`, and leaves the guest stopped for commit. Needs the store's lock. */
static int checkpoint(struct keeper *keeper, struct manifest *next, const char *reference,
		      struct handover *handover, struct err *err)
{
	SCOPED_BUF storage = {0};
	struct changes changes = {0};
	struct fields reply;
	int rc = ask_to_seal(keeper, &storage, &reply, err);

	if (rc)
		return rc;
	next->generation = keeper->generation;
	pins_save(&keeper->network.pins, keeper->folder);
	rc = read_sealed(&reply, next, &changes, err);
	if (!rc)
		rc = chain_publish(&keeper->chain, next, &changes, reference, handover, err);
	if (rc)
		abort_checkpoint(keeper, changes.top_sealed);
	changes_free(&changes);
	return rc;
}

static int send_handover(struct keeper *keeper, uint16_t type, struct handover *handover,
			 bool same_bytes, struct err *err)
{
	SCOPED_BUF fields = {0};

	put_bytes(&fields, MONITOR_MANIFEST, handover->manifest.data, handover->manifest.len);
	put_u64(&fields, MONITOR_SAME_BYTES, same_bytes);
	put_u64(&fields, MONITOR_UNMAP, keeper->launch->boot && keeper->rehearsal.runs == 1);
	return keeper_send(keeper, type, &fields, &handover->fds, err);
}

int keeper_snapshot(struct keeper *keeper, const char *name, struct err *err)
{
	const struct launch *launch = keeper->launch;
	SCOPED_FD lock = store_lock_shared(keeper->store, err);
	SCOPED_HANDOVER handover = {0};
	SCOPED_MANIFEST next = {0};
	struct store_path reference = launch->template;
	int rc = lock < 0 ? lock : name ? store_check_new_name(keeper->store, name, false, err) : 0;

	if (rc)
		return rc;
	manifest_begin_child(&next, &keeper->chain.head);
	if (launch->boot) {
		buf_append(&next.boot_files, launch->boot_stamps.data, launch->boot_stamps.len);
	} else if (name) {
		text_copy(next.name, sizeof(next.name), name);
		reference = store_path("snapshots", name);
	}
	rc = checkpoint(keeper, &next, reference.text[0] ? reference.text : NULL, &handover, err);
	if (rc)
		return err_wrap(err, rc, "cannot take a snapshot");
	chores_note_checkpoint(keeper);
	keeper->spare_due = launch->boot ? 0 : monotonic_ns() + SPARE_DELAY_NS;

	/* The snapshot stands even if the sandbox has just died. */
	ignore_failure(send_handover(keeper, MONITOR_COMMIT, &handover, false, err));
	audit_event(&keeper->audit, "snapshot",
		    json_pack("{s:o, s:o}", "snapshot", json_text_or_null(name), "own_bytes",
			      json_count(keeper->chain.head.sealed_bytes)));
	return 0;
}

/* The mark comes last, so a sandbox that is marked as paused is whole on disk. */
static int make_pause_durable(struct keeper *keeper, struct err *err)
{
	const char *folder = keeper->chain.folder.text;
	struct store_path mark = store_path(folder, SANDBOX_PAUSED);
	struct store *store = keeper->store;
	int rc = snapshot_flush(store, keeper->chain.head.id, err);

	if (!rc)
		rc = sandbox_record_update(store, keeper->record, err);
	if (!rc && keeper->record->policy.networked)
		rc = store_sync(store, store_path(folder, SANDBOX_NETWORK).text, err);
	if (!rc)
		rc = store_sync(store, folder, err);
	if (!rc)
		rc = store_refer(store, mark.text, keeper->chain.head.id, false, err);
	if (rc)
		return rc;
	if ((rc = store_sync(store, folder, err)) || (rc = store_sync(store, "sandboxes", err)) ||
	    (rc = store_sync(store, "names", err)))
		unlinkat(store->dir, mark.text, 0);
	return rc;
}

int keeper_pause(struct keeper *keeper, struct err *err)
{
	if (keeper->owner >= 0)
		return err_set(
			err, ENOTSUP,
			"a sandbox of vmm run ends with its command, and cannot be paused (use "
			"vmm create)");

	SCOPED_FD lock = store_lock_shared(keeper->store, err);
	SCOPED_HANDOVER handover = {0};
	SCOPED_MANIFEST next = {0};
	struct err ended;

	limits_count_throttling(keeper);
	manifest_begin_child(&next, &keeper->chain.head);

	int rc = lock < 0 ? lock : checkpoint(keeper, &next, NULL, &handover, err);

	if (!rc && (rc = make_pause_durable(keeper, err)) &&
	    send_handover(keeper, MONITOR_COMMIT, &handover, false, &ended))
		*err = ended;
	if (rc)
		return err_wrap(err, rc, "cannot pause the sandbox");
	err_format(&ended, 0,
		   "the sandbox was paused (after vmm resume, vmm ps lists its commands)");
	keeper_end(keeper, FATE_PAUSED, ESHUTDOWN, &ended);
	return 0;
}

static int ask_to_roll_back(struct keeper *keeper, const struct manifest *target, struct err *err)
{
	SCOPED_HANDOVER handover = {0};
	SCOPED_BUF storage = {0};
	struct fields reply;
	int rc = chain_prepare_rollback(&keeper->chain, target, &handover, err);

	if (!rc)
		rc = send_handover(keeper, MONITOR_ROLLBACK, &handover,
				   target->id == keeper->chain.head.id, err);
	return rc ? rc : keeper_await(keeper, &storage, &reply, err);
}

int keeper_rollback(struct keeper *keeper, const char *reference, struct err *err)
{
	SCOPED_FD lock = store_lock_shared(keeper->store, err);
	SCOPED_MANIFEST target = {0};
	int rc = lock < 0 ? lock : store_load(keeper->store, reference, &target, err);

	if (rc || (rc = ask_to_roll_back(keeper, &target, err)))
		return rc;
	for (size_t i = 0; i < keeper->link_count; i++)
		if (keeper->link[i]->guest >= 0)
			keeper->link[i]->farewell =
				"the sandbox was rolled back, which ends every stream "
				"(vmm ps lists the commands that run now)";
	keeper->generation = max_u64(keeper->generation, target.generation);
	rc = chain_finish_rollback(&keeper->chain, &target, err);
	if (rc) {
		keeper_end(keeper, FATE_STOPPED, err_wrap(err, rc, "a rollback failed half-way"),
			   err);
		return rc;
	}
	audit_event(&keeper->audit, "rollback",
		    json_pack("{s:o}", "snapshot", json_text_or_null(keeper->chain.head.name)));
	limits_begin_watch(keeper);
	network_rolled_back(keeper);
	keeper_begin_wake(keeper, WAKE_WHOLE);
	return 0;
}
