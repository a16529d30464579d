/* What the monitor's files share. All of it belongs to the I/O thread. */
#pragma once

#include "devices/serial.h"
#include "devices/virtio/virtio.h"
#include "snapshot/live.h"
#include "vmm/kvm/vm.h"
#include "vmm/protocol/monitor.h"
#include "vmm/protocol/phases.h"

/* A disk file given to a plain VM, read and written in place. */
struct plain_disk {
	struct disk disk;
	int fd;
};

struct monitor {
	struct loop *loop;
	struct ram ram;
	struct live live; /* unused in a plain VM */
	struct vm vm;
	struct serial *serial;
	struct virtio_device *device[SLOT_COUNT]; /* NULL where a slot is empty */
	struct plain_disk plain_disk[MAX_EXTRA_DISKS];
	size_t plain_disk_count;
	bool is_sandbox, makes_template;
	int layer_fd; /* for the next checkpoint, or -1 */
	unsigned waived;
	uint64_t disk_bytes, disk_rate, net_rate, balloon_pages;
	uint64_t disk_error_reported_ns, throttling_reported_ns, net_throttling_reported_ns;

	struct loop_op channel_poll, vm_event;
};

/* A message from the keeper. Descriptors that its handler leaves in `fds` are closed. */
struct request {
	struct fields in;
	struct frame_fds fds;
};

/* build.c: one path for boot and restore. It leaves the machine paused. */
MUST_CHECK int monitor_build(struct monitor *monitor, struct request *start, struct phases *phases,
			     struct err *err);
/* Goes only as far as shows whether this host can stand in for the one that saved MACHINE. */
MUST_CHECK int monitor_vet(struct monitor *monitor, struct request *start, struct err *err);

/* wiring.c */
MUST_CHECK int monitor_add_plain_disk(struct monitor *monitor, int fd, bool writable,
				      struct err *err);
uint32_t monitor_slots(const struct monitor *monitor);
MUST_CHECK int monitor_wire_devices(struct monitor *monitor, int console_out, int console_in,
				    struct err *err);

void monitor_read_limits(struct monitor *monitor, struct fields *in);
MUST_CHECK int monitor_apply_limits(struct monitor *monitor, struct err *err);
void monitor_report_usage(struct monitor *monitor);
/* Acts on the NET_HOLDS of a start, or on a whole MONITOR_PLUG. */
void monitor_hold_frames(struct monitor *monitor, struct fields *in);
MUST_CHECK int monitor_plug(struct monitor *monitor, struct request *request, struct err *err);

/* machine_state.c */
/* Parks the vCPUs, drains the devices and collects dirty pages. After a failure it runs on. */
MUST_CHECK int monitor_stop(struct monitor *monitor, struct err *err);
void monitor_resume(struct monitor *monitor);
MUST_CHECK int monitor_save(struct monitor *monitor, struct buf *out, struct err *err);
/* Checks the machine's version, and finds the part of `machine` that vmm/kvm saved. */
MUST_CHECK int monitor_find_vm_state(struct slice machine, struct slice *vm_state, struct err *err);
MUST_CHECK int monitor_load(struct monitor *monitor, struct slice machine, struct err *err);

/* checkpoint.c. A failure that they return is fatal; one that is not, they answer themselves. */
void monitor_take_spare(struct monitor *monitor, struct request *request);
MUST_CHECK int monitor_checkpoint(struct monitor *monitor, struct request *request,
				  struct err *err);
MUST_CHECK int monitor_commit(struct monitor *monitor, struct request *request, struct err *err);
MUST_CHECK int monitor_abort(struct monitor *monitor, struct request *request, struct err *err);
MUST_CHECK int monitor_rollback(struct monitor *monitor, struct request *request, struct err *err);

/* working_set.c */
void monitor_prefault(struct monitor *monitor, const struct working_set *expected);
MUST_CHECK int monitor_report_touched(struct monitor *monitor, struct request *request,
				      struct err *err);

/* channel.c. A keeper that has gone is noticed when reading, so these report nothing. */
void monitor_send(uint16_t type, const struct buf *payload);
void monitor_send_error(int code, const struct err *err);
