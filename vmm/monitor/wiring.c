/* Creating the devices, and connecting each to the VM and to the keeper. */
#include <stdio.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "devices/balloon.h"
#include "devices/blk.h"
#include "devices/net.h"
#include "devices/rng.h"
#include "devices/vsock.h"
#include "vmm/monitor/state.h"

#define SECTOR_BYTES 512
#define SHORTEST_RELEASE 512
#define REPORT_INTERVAL_NS NS_PER_S

static struct disk_span locate_in_place(struct disk *disk, uint64_t offset, uint64_t len)
{
	return (struct disk_span){CONTAINER_OF(disk, struct plain_disk, disk)->fd, offset, len};
}

static void nothing_to_record(struct disk *disk, uint64_t offset, uint64_t len)
{
	(void)disk;
	(void)offset;
	(void)len;
}

static const struct disk_ops plain_disk_ops = {locate_in_place, nothing_to_record,
					       nothing_to_record};

int monitor_add_plain_disk(struct monitor *monitor, int fd, bool writable, struct err *err)
{
	off_t size = lseek(fd, 0, SEEK_END);

	if (size < 0 || monitor->plain_disk_count == MAX_EXTRA_DISKS)
		return err_sys(err, size < 0 ? errno : E2BIG, "cannot attach a disk");
	monitor->plain_disk[monitor->plain_disk_count++] = (struct plain_disk){
		.disk = {.ops = &plain_disk_ops,
			 .size = (uint64_t)size / SECTOR_BYTES * SECTOR_BYTES,
			 .block_size = SECTOR_BYTES,
			 .write_fd = writable ? fd : -1,
			 .flush_matters = true},
		.fd = fd,
	};
	return 0;
}

_Static_assert(MAX_ATTACHMENTS <= MAX_EXTRA_DISKS, "every attachment needs a slot");

uint32_t monitor_slots(const struct monitor *monitor)
{
	size_t disks =
		monitor->is_sandbox ? monitor->live.attached_count : monitor->plain_disk_count;
	uint32_t slots = (1U << (SLOT_EXTRA_DISK + disks)) - 1;

	return monitor->is_sandbox ? slots : slots & ~(1U << SLOT_ROOT_DISK);
}

static void on_dial(void *context, uint64_t token, uint32_t port)
{
	SCOPED_BUF out = {0};

	(void)context;
	put_u64(&out, MONITOR_TOKEN, token);
	put_u64(&out, MONITOR_PORT, port);
	monitor_send(MONITOR_DIAL, &out);
}

static bool may_report(uint64_t *last_ns)
{
	if (*last_ns && monotonic_ns() - *last_ns < REPORT_INTERVAL_NS)
		return false;
	*last_ns = monotonic_ns();
	return true;
}

static void on_throttle(void *context)
{
	struct monitor *monitor = context;

	if (may_report(&monitor->throttling_reported_ns))
		monitor_send(MONITOR_THROTTLED, &(struct buf){0});
}

static void on_disk_error(void *context, int error)
{
	struct monitor *monitor = context;
	SCOPED_BUF out = {0};

	if (!may_report(&monitor->disk_error_reported_ns))
		return;
	put_u64(&out, ERROR_CODE, (uint64_t)error);
	monitor_send(MONITOR_DISK_ERROR, &out);
}

static void on_net_throttle(void *context)
{
	struct monitor *monitor = context;

	if (may_report(&monitor->net_throttling_reported_ns))
		monitor_send(MONITOR_NET_THROTTLED, &(struct buf){0});
}

static void on_tap_wanted(void *context)
{
	(void)context;
	monitor_send(MONITOR_NET_WANTED, &(struct buf){0});
}

static void on_refusal(void *context, const struct net_event *event)
{
	SCOPED_BUF out = {0};

	(void)context;
	net_event_encode(event, &out);
	monitor_send(MONITOR_NET_EVENT, &out);
}

static void on_release(void *context, struct page_run pages)
{
	struct monitor *monitor = context;
	struct err ignored; /* the pages then just stay as they are */

	/* A mapping for each of a fragmented guest's pages would use up all that a process may
	 * have. */
	if (!monitor->is_sandbox || pages.count < SHORTEST_RELEASE)
		ram_drop(&monitor->ram, pages);
	else if (!vm_collect_dirty(&monitor->vm, &ignored))
		memory_release(&monitor->live.memory, pages);
}

static int create_disk(struct monitor *monitor, enum slot slot, const struct virtio_env *env,
		       struct err *err)
{
	struct disk *disk = &monitor->live.disk.disk;
	char serial[16] = "root";

	if (slot != SLOT_ROOT_DISK) {
		int index = (int)slot - SLOT_EXTRA_DISK;

		disk = monitor->is_sandbox ? &monitor->live.attached[index].disk
					   : &monitor->plain_disk[index].disk;
		snprintf(serial, sizeof(serial), "disk%d", index);
	}

	int rc = virtio_blk_create(&monitor->device[slot], env, disk, serial, err);

	if (rc)
		return rc;
	virtio_blk_on_io_error(monitor->device[slot], on_disk_error, monitor);
	virtio_blk_on_throttle(monitor->device[slot], on_throttle, monitor);
	if (monitor->is_sandbox && slot != SLOT_ROOT_DISK)
		virtio_blk_share_rate(monitor->device[slot], monitor->device[SLOT_ROOT_DISK]);
	return 0;
}

static int create_card(struct monitor *monitor, const struct virtio_env *env, struct err *err)
{
	static const uint8_t mac[NET_MAC_BYTES] = NET_MAC;
	const struct net_listener listener = {on_refusal, on_tap_wanted, on_net_throttle, monitor};

	return virtio_net_create(&monitor->device[SLOT_NET], env, mac,
				 monitor->is_sandbox ? &listener : NULL, err);
}

static int create_device(struct monitor *monitor, enum slot slot, const struct virtio_env *env,
			 struct err *err)
{
	struct virtio_device **device = &monitor->device[slot];

	switch (slot) {
	case SLOT_VSOCK:
		return virtio_vsock_create(device, env, monitor->is_sandbox ? on_dial : NULL, NULL,
					   err);
	case SLOT_RNG:
		return virtio_rng_create(device, env, err);
	case SLOT_NET:
		return create_card(monitor, env, err);
	case SLOT_BALLOON:
		return virtio_balloon_create(device, env, on_release, monitor, err);
	default:
		return create_disk(monitor, slot, env, err);
	}
}

/* Having KVM signal it waits for SRCU twice, which is not worth it for a device seldom used. */
static int make_kick_eventfd(struct monitor *monitor, enum slot slot, struct err *err)
{
	if (slot != SLOT_RNG && slot != SLOT_BALLOON)
		return vm_kick_eventfd(&monitor->vm,
				       machine_slot(slot).address + VIRTIO_NOTIFY_OFFSET, err);

	int fd = eventfd(0, EFD_CLOEXEC);

	return fd < 0 ? err_sys(err, errno, "cannot create an eventfd") : fd;
}

static int wire_slot(struct monitor *monitor, enum slot slot, struct err *err)
{
	struct device_place place = machine_slot(slot);
	struct virtio_env env = {.loop = monitor->loop, .ram = &monitor->ram};

	env.irq.fd = vm_irq_eventfd(&monitor->vm, place.irq, err);
	if (env.irq.fd < 0)
		return env.irq.fd;
	env.kick_fd = make_kick_eventfd(monitor, slot, err);
	if (env.kick_fd < 0)
		return env.kick_fd;

	int rc = create_device(monitor, slot, &env, err);

	place.size = VIRTIO_MMIO_BYTES;
	return rc ? rc
		  : vm_attach(&monitor->vm, place, virtio_mmio_handle, monitor->device[slot], err);
}

int monitor_wire_devices(struct monitor *monitor, int console_out, int console_in, struct err *err)
{
	struct serial_env env = {
		.loop = monitor->loop,
		.irq.fd = vm_irq_eventfd(&monitor->vm, machine_serial().irq, err),
		.output_fd = console_out,
		.input_fd = console_in,
	};
	int rc = env.irq.fd < 0 ? env.irq.fd : serial_create(&monitor->serial, &env, err);

	if (!rc)
		rc = vm_attach(&monitor->vm, machine_serial(), serial_handle, monitor->serial, err);
	for (unsigned slot = 0; !rc && slot < SLOT_COUNT; slot++)
		if (monitor_slots(monitor) >> slot & 1)
			rc = wire_slot(monitor, slot, err);
	return rc;
}

void monitor_read_limits(struct monitor *monitor, struct fields *in)
{
	monitor->disk_bytes = get_u64_or(in, MONITOR_DISK_BYTES, 0);
	monitor->disk_rate = get_u64_or(in, MONITOR_DISK_RATE, 0);
	monitor->net_rate = get_u64_or(in, MONITOR_NET_RATE, 0);
	monitor->balloon_pages = get_u64_or(in, MONITOR_BALLOON_PAGES, 0);
}

int monitor_apply_limits(struct monitor *monitor, struct err *err)
{
	int rc = cow_disk_grow(&monitor->live.disk, monitor->disk_bytes);

	if (rc)
		return err_sys(err, rc, "cannot grow the disk");
	virtio_blk_announce_size(monitor->device[SLOT_ROOT_DISK]);
	virtio_blk_set_rate(monitor->device[SLOT_ROOT_DISK], monitor->disk_rate);
	for (size_t i = 0; i < monitor->live.attached_count; i++)
		virtio_blk_set_rate(monitor->device[SLOT_EXTRA_DISK + i], monitor->disk_rate);
	virtio_net_set_rate(monitor->device[SLOT_NET], monitor->net_rate);
	virtio_balloon_set_target(monitor->device[SLOT_BALLOON], (uint32_t)monitor->balloon_pages);
	return 0;
}

void monitor_report_usage(struct monitor *monitor)
{
	struct blk_counters disk = virtio_blk_counters(monitor->device[SLOT_ROOT_DISK]);
	struct net_counters net = virtio_net_counters(monitor->device[SLOT_NET]);
	SCOPED_BUF out = {0};

	for (size_t i = 0; i < monitor->live.attached_count; i++)
		disk.read_bytes +=
			virtio_blk_counters(monitor->device[SLOT_EXTRA_DISK + i]).read_bytes;
	put_u64(&out, MONITOR_READ_BYTES, disk.read_bytes);
	put_u64(&out, MONITOR_WRITTEN_BYTES, disk.written_bytes);
	put_u64(&out, MONITOR_SENT_BYTES, net.sent_bytes);
	put_u64(&out, MONITOR_RECEIVED_BYTES, net.received_bytes);
	put_u64(&out, MONITOR_BALLOON_PAGES,
		virtio_balloon_inflated(monitor->device[SLOT_BALLOON]));
	monitor_send(FRAME_OK, &out);
}

void monitor_hold_frames(struct monitor *monitor, struct fields *in)
{
	if (get_u64_or(in, MONITOR_NET_HOLDS, false))
		virtio_net_hold(monitor->device[SLOT_NET]);
}

int monitor_plug(struct monitor *monitor, struct request *request, struct err *err)
{
	int rc =
		virtio_net_plug(monitor->device[SLOT_NET], frame_fds_take_last(&request->fds), err);

	monitor_hold_frames(monitor, &request->in);
	return rc;
}
