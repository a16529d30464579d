#include "tests/fuzz/guest.h"

#include <linux/virtio_mmio.h>
#include <linux/virtio_ring.h>
#include <sys/eventfd.h>

#define TURNS 4
#define MAX_PIECES 8
#define SHAPE_INDIRECT 0x80

struct ring {
	uint16_t next_descriptor, next_available;
};

/* The first two are made once, because that costs more than a run. */
static struct ram ram;
static struct virtio_env env;
static struct virtio_device *dev;
static struct bus bus;
static struct ring rings[VIRTIO_MAX_QUEUES];
static unsigned queue_size;
static uint64_t next_free;
static struct buf last_saved;

static uint64_t ring_page(unsigned queue, unsigned page)
{
	return GUEST_RINGS + (3 * queue + page) * PAGE_BYTES;
}

void put_mmio(struct buf *script, uint16_t address, bool write, uint32_t value)
{
	IN_FIELD (script, STEP_MMIO) {
		append(script, address, 2);
		append(script, 4, 1);
		append(script, write, 1);
		append(script, value, 8);
	}
}

void put_driver_start(struct buf *script, unsigned queues, unsigned size, uint64_t features)
{
	put_mmio(script, VIRTIO_MMIO_STATUS, true, 0);
	put_mmio(script, VIRTIO_MMIO_STATUS, true, 0x3);
	for (unsigned half = 0; half < 2; half++) {
		put_mmio(script, VIRTIO_MMIO_DRIVER_FEATURES_SEL, true, half);
		put_mmio(script, VIRTIO_MMIO_DRIVER_FEATURES, true, features >> 32 * half);
	}
	put_mmio(script, VIRTIO_MMIO_STATUS, true, 0xb);
	for (unsigned queue = 0; queue < queues; queue++) {
		put_mmio(script, VIRTIO_MMIO_QUEUE_SEL, true, queue);
		put_mmio(script, VIRTIO_MMIO_QUEUE_NUM, true, size);
		put_mmio(script, VIRTIO_MMIO_QUEUE_DESC_LOW, true, ring_page(queue, 0));
		put_mmio(script, VIRTIO_MMIO_QUEUE_AVAIL_LOW, true, ring_page(queue, 1));
		put_mmio(script, VIRTIO_MMIO_QUEUE_USED_LOW, true, ring_page(queue, 2));
		put_mmio(script, VIRTIO_MMIO_QUEUE_READY, true, 1);
	}
	put_mmio(script, VIRTIO_MMIO_STATUS, true, 0xf);
}

void put_start(struct buf *script)
{
	put_bytes(script, STEP_START, (uint8_t[9]){0}, 9);
}

void put_chain(struct buf *script, uint8_t queue, const void *readable, size_t len, uint16_t zeros,
	       uint32_t writable)
{
	IN_FIELD (script, STEP_CHAIN) {
		append(script, queue, 1);
		append(script, 0, 1);
		append(script, zeros, 2);
		append(script, writable, 4);
		buf_append(script, readable, len);
	}
}

void put_run(struct buf *script)
{
	put_bytes(script, STEP_RUN, "", 0);
}

static void poke(uint64_t address, const void *data, size_t len)
{
	if (len) /* what falls outside RAM is lost, as on a real machine */
		ignore_failure(ram_write(&ram, (struct gpa){address}, data, len));
}

static uint64_t allocate(uint64_t len)
{
	uint64_t unit = len < PAGE_BYTES ? 16 : PAGE_BYTES, offset = round_up(next_free, unit);

	if (offset + len > MIB)
		offset = 0;
	next_free = offset + len;
	return GUEST_HIGH_START + offset;
}

static unsigned cut(struct vring_desc *out, uint64_t address, uint32_t len, unsigned pieces,
		    uint16_t flags)
{
	for (unsigned i = 0; len && i < pieces; i++) {
		uint32_t piece = len / pieces;

		out[i] = (struct vring_desc){address + (uint64_t)i * piece,
					     i + 1 < pieces ? piece : len - i * piece, flags, 0};
	}
	return len ? pieces : 0;
}

static void write_chain(uint64_t table, unsigned entries, unsigned first, struct vring_desc *chain,
			unsigned count)
{
	for (unsigned i = 0; i < count; i++) {
		chain[i].flags |= i + 1 < count ? VRING_DESC_F_NEXT : 0;
		chain[i].next = (first + i + 1) % entries;
		poke(table + (first + i) % entries * sizeof(*chain), &chain[i], sizeof(*chain));
	}
}

static void add_chain(struct slice args)
{
	unsigned queue = take(&args, 1) % dev->ops->queue_count, shape = take(&args, 1);
	uint32_t zeros = take(&args, 2), writable = take(&args, 4) % MIB;
	uint64_t readable = allocate(args.len + zeros);
	struct vring_desc chain[2 * MAX_PIECES];
	struct ring *ring = &rings[queue];
	uint16_t head = ring->next_descriptor % queue_size;
	unsigned count = cut(chain, readable, args.len + zeros, shape % MAX_PIECES + 1, 0);

	poke(readable, args.data, args.len);
	count += cut(chain + count, allocate(writable), writable,
		     shape / MAX_PIECES % MAX_PIECES + 1, VRING_DESC_F_WRITE);
	if (shape & SHAPE_INDIRECT) {
		uint64_t table = allocate(sizeof(chain));

		write_chain(table, count, 0, chain, count);
		chain[0] = (struct vring_desc){table, count * sizeof(*chain), VRING_DESC_F_INDIRECT,
					       0};
		count = 1;
	}
	write_chain(ring_page(queue, 0), queue_size, head, chain, count);
	ring->next_descriptor += count;
	poke(ring_page(queue, 1) + 4 + 2 * (ring->next_available++ % queue_size), &head, 2);
	poke(ring_page(queue, 1) + 2, &ring->next_available, 2);
}

static void drain(void)
{
	virtio_pause(dev);
	while (!virtio_drained(dev))
		loop_run_once(env.loop, 0);
}

static void access_register(struct slice args)
{
	uint64_t address = take(&args, 2);
	unsigned width = (take(&args, 1) - 1) % 8 + 1;
	bool write = take(&args, 1) & 1, busy = !virtio_drained(dev);
	uint8_t value[8];

	store_le64(value, take(&args, 8));
	if (busy) /* a reset would wait for the loop, which is this thread */
		drain();
	loop_unlock(env.loop);
	bus_dispatch(&bus, address, value, width, write);
	loop_lock(env.loop);
	if (busy)
		virtio_resume(dev);
}

static void start_driver(struct slice args)
{
	uint64_t features = dev->offered_features & ~take(&args, 8);
	SCOPED_BUF writes = {0};

	queue_size = max_u64(dev->ops->max_queue_size >> take(&args, 1) % 9, 1);
	put_driver_start(&writes, dev->ops->queue_count, queue_size, features);

	struct slice rest = buf_slice(&writes);

	for (struct field write; field_next(&rest, &write);)
		access_register(write.value);
	memset(rings, 0, sizeof(rings));
	for (unsigned queue = 0; queue < dev->ops->queue_count; queue++)
		poke(ring_page(queue, 1), &(uint32_t){0}, 4);
}

static void kick_and_run(void)
{
	fd_signal(env.kick_fd);
	for (unsigned turn = 0; turn < TURNS; turn++)
		if (loop_run_once(env.loop, virtio_drained(dev) ? LOOP_NO_SLEEP : 0) < 0)
			break;
}

/* Whatever the guest has done, its state loads; and a state that is refused changes nothing. */
static void load(const struct slice *state)
{
	SCOPED_BUF after = {0};
	struct err err;

	drain();
	last_saved.len = 0;
	virtio_save(dev, &last_saved);
	if (!state) {
		check(!virtio_load(dev, buf_slice(&last_saved), &err));
	} else if (virtio_load(dev, *state, &err)) {
		virtio_save(dev, &after);
		check(after.len == last_saved.len &&
		      !memcmp(after.data, last_saved.data, after.len));
	}
	virtio_resume(dev);
}

static void take_step(const struct fuzzed_device *device, struct field step)
{
	if (step.tag == STEP_POKE) {
		uint64_t offset = take(&step.value, 4) % (2 * MIB);

		poke(offset < MIB ? offset : GUEST_HIGH_START + offset - MIB, step.value.data,
		     step.value.len);
	} else if (step.tag == STEP_MMIO) {
		access_register(step.value);
	} else if (step.tag == STEP_START) {
		start_driver(step.value);
	} else if (step.tag == STEP_CHAIN) {
		add_chain(step.value);
	} else if (step.tag == STEP_RUN) {
		kick_and_run();
	} else if (step.tag == STEP_CHECKPOINT || step.tag == STEP_LOAD) {
		load(step.tag == STEP_LOAD ? &step.value : NULL);
	} else if (device->step) {
		device->step(dev, step);
	}
}

static void make_machine(void)
{
	const struct ram_layout layout = {2, {{{0}, MIB}, {{GUEST_HIGH_START}, MIB}}};
	struct err err;

	/* On epoll, because ASan checks the buffers of system calls and not those of a ring. */
	check(!ram_init(&ram, &layout, &err) && !loop_create_on(&env.loop, LOOP_ON_EPOLL, 1, &err));
	env.ram = &ram;
	env.irq.fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
	env.kick_fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
}

/* A page that was written and not marked would be missing from a snapshot. */
static void wipe_ram(void)
{
	static const uint8_t zeros[PAGE_BYTES];

	for (uint64_t page = 0; page < ram.size / PAGE_BYTES; page++) {
		if (pageset_has(&ram.dirty, page))
			memset(ram.host + page * PAGE_BYTES, 0, PAGE_BYTES);
		else
			check(!memcmp(ram.host + page * PAGE_BYTES, zeros, PAGE_BYTES));
	}
	pageset_clear(&ram.dirty);
}

void guest_run(const struct fuzzed_device *device, struct slice script)
{
	eventfd_t kicks;
	struct err err;

	if (!env.loop)
		make_machine();
	check(!device->create(&dev, &env, &err));
	bus = (struct bus){0};
	check(!bus_attach(&bus, (struct bus_range){0, VIRTIO_MMIO_BYTES, virtio_mmio_handle, dev}));
	memset(rings, 0, sizeof(rings));
	queue_size = dev->ops->max_queue_size;
	next_free = 0;
	virtio_resume(dev);
	for (struct field step; field_next(&script, &step);)
		take_step(device, step);
	virtio_destroy(dev);
	eventfd_read(env.kick_fd, &kicks);
	wipe_ram();
}

void guest_seed(struct buf *script)
{
	put_bytes(script, STEP_CHECKPOINT, "", 0);
	fuzz_one(buf_slice(script));
	put_bytes(script, STEP_LOAD, last_saved.data, last_saved.len);
	put_run(script);
	seed_add(script);
}
