/* Stopping, saving, loading and resuming the machine as a whole. */
#include <inttypes.h>

#include "vmm/monitor/state.h"

#define STOP_SECONDS 30

enum {
	MACHINE_STATE_VERSION = 1,
	MACHINE_STATE_VM = 2,
	MACHINE_STATE_SERIAL = 3,
	MACHINE_STATE_FIRST_SLOT = 0x100,
};

static bool all_drained(const struct monitor *monitor)
{
	for (size_t slot = 0; slot < SLOT_COUNT; slot++)
		if (monitor->device[slot] && !virtio_drained(monitor->device[slot]))
			return false;
	return true;
}

int monitor_stop(struct monitor *monitor, struct err *err)
{
	uint64_t deadline = monotonic_ns() + STOP_SECONDS * NS_PER_S;
	bool in_time = true;

	vm_pause(&monitor->vm);
	while (in_time && !vm_is_paused(&monitor->vm))
		in_time = loop_run_once(monitor->loop, deadline) >= 0 && monotonic_ns() < deadline;
	serial_pause(monitor->serial);
	for (size_t slot = 0; slot < SLOT_COUNT; slot++)
		if (monitor->device[slot])
			virtio_pause(monitor->device[slot]);
	while (in_time && !all_drained(monitor))
		in_time = loop_run_once(monitor->loop, deadline) >= 0 && monotonic_ns() < deadline;

	int rc = in_time ? vm_collect_dirty(&monitor->vm, err)
			 : err_set(err, ETIMEDOUT, "its disk I/O did not finish within %d s",
				   STOP_SECONDS);

	if (!rc && vm_get_end(&monitor->vm) != VM_ALIVE)
		rc = err_set(err, ESHUTDOWN, "the guest has ended");
	if (rc)
		monitor_resume(monitor);
	return rc;
}

void monitor_resume(struct monitor *monitor)
{
	serial_resume(monitor->serial);
	for (size_t slot = 0; slot < SLOT_COUNT; slot++)
		if (monitor->device[slot])
			virtio_resume(monitor->device[slot]);
	vm_resume(&monitor->vm);
}

int monitor_save(struct monitor *monitor, struct buf *out, struct err *err)
{
	size_t begun;

	put_u64(out, MACHINE_STATE_VERSION, MACHINE_VERSION);
	for (unsigned slot = 0; slot < SLOT_COUNT; slot++) {
		if (monitor->device[slot]) {
			begun = put_begin(out, MACHINE_STATE_FIRST_SLOT + slot);
			virtio_save(monitor->device[slot], out);
			put_end(out, begun);
		}
	}
	begun = put_begin(out, MACHINE_STATE_SERIAL);
	serial_save(monitor->serial, out);
	put_end(out, begun);

	/* Last, so that it holds every interrupt that the devices have raised. */
	begun = put_begin(out, MACHINE_STATE_VM);

	int rc = vm_save(&monitor->vm, out, err);

	put_end(out, begun);
	return rc;
}

int monitor_find_vm_state(struct slice machine, struct slice *vm_state, struct err *err)
{
	struct fields in = fields_of(machine);
	uint64_t version = get_u64(&in, MACHINE_STATE_VERSION);

	if (version > MACHINE_VERSION)
		return err_set(err, EPROTONOSUPPORT,
			       "its machine is version %" PRIu64
			       ", newer than this vmm's %d (upgrade "
			       "vmm)",
			       version, MACHINE_VERSION);
	*vm_state = get_bytes(&in, MACHINE_STATE_VM);
	return in.bad || !vm_state->len ? err_set(err, EBADMSG, "its machine state is damaged") : 0;
}

int monitor_load(struct monitor *monitor, struct slice machine, struct err *err)
{
	struct fields in = fields_of(machine);
	int rc = serial_load(monitor->serial, get_bytes(&in, MACHINE_STATE_SERIAL), err);

	for (unsigned slot = 0; !rc && slot < SLOT_COUNT; slot++)
		if (monitor->device[slot])
			rc = virtio_load(monitor->device[slot],
					 get_bytes(&in, MACHINE_STATE_FIRST_SLOT + slot), err);
	if (!rc)
		rc = vm_load(&monitor->vm, get_bytes(&in, MACHINE_STATE_VM), err);
	if (!rc) /* the snapshot has brought back the sizes that it had */
		rc = monitor_apply_limits(monitor, err);
	return rc == -EINVAL ? -EBADMSG : rc;
}
