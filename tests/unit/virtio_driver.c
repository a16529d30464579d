#include "tests/unit/virtio_driver.h"

#include <stdlib.h>
#include <sys/eventfd.h>

#define SPIN_LIMIT 10000
#define PAST 1
#define PATTERN_PERIOD 65521 /* a prime, so that no buffer size divides it */

void rig_open(struct rig *rig, unsigned loop_entries)
{
	const struct ram_layout layout = {
		2, {{{0}, RIG_LOW_BYTES}, {{RIG_HIGH_START}, RIG_HIGH_BYTES}}};
	struct err err;

	*rig = (struct rig){.driver.next_free = PAGE_BYTES};
	assert_int_equal(ram_init(&rig->ram, &layout, &err), 0);
	rig->env.loop = test_loop_create(loop_entries);
	rig->env.ram = &rig->ram;
	rig->env.irq.fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
	rig->env.kick_fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
	rig->shadow = calloc(1, rig->ram.size);
}

void rig_close(struct rig *rig)
{
	virtio_destroy(rig->dev);
	loop_destroy(rig->env.loop);
	fd_close(&rig->env.irq.fd);
	fd_close(&rig->env.kick_fd);
	ram_fini(&rig->ram);
	free(rig->shadow);
}

int rig_set_up(void **fixture)
{
	const struct rig_fixture *given = *fixture;
	struct err err;

	rig_open(given->rig, 8);
	assert_int_equal(given->create(&given->rig->dev, &given->rig->env, &err), 0);
	rig_start(given->rig, 0);
	return 0;
}

int rig_tear_down(void **fixture)
{
	rig_close(((struct rig_fixture *)*fixture)->rig);
	return 0;
}

void rig_skip_dirty_checks(struct rig *rig)
{
	free(rig->shadow);
	rig->shadow = NULL;
}

static void check_dirty_pages(struct rig *rig)
{
	for (uint64_t at = 0; at < rig->ram.size; at += PAGE_BYTES) {
		if (pageset_has(&rig->ram.dirty, at / PAGE_BYTES))
			memcpy(rig->shadow + at, rig->ram.host + at, PAGE_BYTES);
		else if (memcmp(rig->shadow + at, rig->ram.host + at, PAGE_BYTES) != 0)
			fail_msg("the device changed page %llu and left it clean", at / PAGE_BYTES);
	}
	pageset_clear(&rig->ram.dirty);
}

void rig_settle(struct rig *rig)
{
	for (unsigned turns = 0;; turns++) {
		bool drained = virtio_drained(rig->dev);

		assert_in_range(turns, 0, SPIN_LIMIT);
		if (loop_run_once(rig->env.loop, drained ? PAST : 0) == -ETIMEDOUT)
			break;
	}
	if (rig->shadow)
		check_dirty_pages(rig);
}

bool take_event(int fd)
{
	eventfd_t count;

	return !eventfd_read(fd, &count);
}

bool rig_interrupted(struct rig *rig)
{
	return take_event(rig->env.irq.fd);
}

uint64_t mmio_access(struct rig *rig, struct bus_access access)
{
	loop_unlock(rig->env.loop);
	virtio_mmio_handle(rig->dev, &access);
	loop_lock(rig->env.loop);
	return access.value;
}

uint32_t mmio_read(struct rig *rig, uint64_t offset)
{
	return mmio_access(rig, (struct bus_access){offset, 4, false, 0});
}

void mmio_write(struct rig *rig, uint64_t offset, uint32_t value)
{
	mmio_access(rig, (struct bus_access){offset, 4, true, value});
}

bool rig_needs_reset(struct rig *rig)
{
	return mmio_read(rig, VIRTIO_MMIO_STATUS) & VIRTIO_CONFIG_S_NEEDS_RESET;
}

void rig_negotiate(struct rig *rig, uint64_t declined_features)
{
	mmio_write(rig, VIRTIO_MMIO_STATUS, 0);
	mmio_write(rig, VIRTIO_MMIO_STATUS, VIRTIO_CONFIG_S_ACKNOWLEDGE);
	mmio_write(rig, VIRTIO_MMIO_STATUS, STATUS_FEATURES);
	rig->driver.features = 0;
	for (unsigned half = 0; half < 2; half++) {
		mmio_write(rig, VIRTIO_MMIO_DEVICE_FEATURES_SEL, half);

		uint32_t accepted = mmio_read(rig, VIRTIO_MMIO_DEVICE_FEATURES) &
				    ~(declined_features >> (32 * half));

		mmio_write(rig, VIRTIO_MMIO_DRIVER_FEATURES_SEL, half);
		mmio_write(rig, VIRTIO_MMIO_DRIVER_FEATURES, accepted);
		rig->driver.features |= (uint64_t)accepted << (32 * half);
	}
	mmio_write(rig, VIRTIO_MMIO_STATUS, STATUS_QUEUES);
}

static void write_address(struct rig *rig, uint64_t low_register, uint64_t address)
{
	mmio_write(rig, low_register, (uint32_t)address);
	mmio_write(rig, low_register + 4, address >> 32);
}

void rig_set_up_queue(struct rig *rig, unsigned queue)
{
	struct ring *ring = &rig->driver.ring[queue];

	mmio_write(rig, VIRTIO_MMIO_QUEUE_SEL, queue);
	ring->size = mmio_read(rig, VIRTIO_MMIO_QUEUE_NUM_MAX);
	assert_in_range(ring->size, 1, RING_MAX_SIZE);
	if (!ring->descriptors) {
		ring->descriptors = guest_alloc(rig, PAGE_BYTES);
		ring->available = guest_alloc(rig, PAGE_BYTES);
		/* Across two pages, so that each must be marked dirty. */
		ring->used = guest_alloc(rig, 2 * PAGE_BYTES) + PAGE_BYTES - 4 * ring->size;
		ring->indirect_tables = guest_alloc(rig, ring->size * RING_MAX_BUFFERS * 16ULL);
	}
	guest_fill(rig, ring->available, 0, 6 + 2 * ring->size);
	guest_fill(rig, ring->used, 0, 6 + 8 * ring->size);
	ring->next_available = ring->kicked_at = ring->next_used = 0;
	for (ring->free_count = 0; ring->free_count < ring->size; ring->free_count++)
		ring->free_heads[ring->free_count] = ring->size - 1 - ring->free_count;
	mmio_write(rig, VIRTIO_MMIO_QUEUE_NUM, ring->size);
	write_address(rig, VIRTIO_MMIO_QUEUE_DESC_LOW, ring->descriptors);
	write_address(rig, VIRTIO_MMIO_QUEUE_AVAIL_LOW, ring->available);
	write_address(rig, VIRTIO_MMIO_QUEUE_USED_LOW, ring->used);
	mmio_write(rig, VIRTIO_MMIO_QUEUE_READY, 1);
}

void rig_start(struct rig *rig, uint64_t declined_features)
{
	virtio_resume(rig->dev);
	rig_negotiate(rig, declined_features);
	for (unsigned queue = 0; queue < rig->dev->ops->queue_count; queue++)
		rig_set_up_queue(rig, queue);
	mmio_write(rig, VIRTIO_MMIO_STATUS, STATUS_LIVE);
	assert_int_equal(mmio_read(rig, VIRTIO_MMIO_STATUS), STATUS_LIVE);
	rig_settle(rig);
}

uint64_t guest_alloc(struct rig *rig, uint64_t len)
{
	uint64_t address = rig->driver.next_free;

	if (address <= RIG_LOW_BYTES && address + len > RIG_LOW_BYTES)
		address = RIG_HIGH_START;
	rig->driver.next_free = round_up(address + len, PAGE_BYTES);
	guest_bytes(rig, address, len);
	return address;
}

const uint8_t *guest_bytes(struct rig *rig, uint64_t address, uint64_t len)
{
	const uint8_t *host = ram_at(&rig->ram, (struct gpa){address}, len);

	assert_non_null(host);
	return host;
}

void guest_write(struct rig *rig, uint64_t address, const void *data, uint64_t len)
{
	size_t offset = (size_t)(guest_bytes(rig, address, len) - rig->ram.host);

	memcpy(rig->ram.host + offset, data, len);
	if (rig->shadow)
		memcpy(rig->shadow + offset, data, len);
}

void guest_fill(struct rig *rig, uint64_t address, uint8_t byte, uint64_t len)
{
	uint8_t *bytes = malloc(len);

	guest_write(rig, address, memset(bytes, byte, len), len);
	free(bytes);
}

void guest_write_descriptor(struct rig *rig, uint64_t table, unsigned index,
			    struct vring_desc descriptor)
{
	guest_write(rig, table + index * sizeof(descriptor), &descriptor, sizeof(descriptor));
}

static uint16_t read_word(struct rig *rig, uint64_t address)
{
	return load_le16(guest_bytes(rig, address, 2));
}

static void write_word(struct rig *rig, uint64_t address, uint16_t value)
{
	guest_write(rig, address, &value, sizeof(value));
}

uint16_t ring_add(struct rig *rig, unsigned queue, const struct buffer *buffers, unsigned count)
{
	struct ring *ring = &rig->driver.ring[queue];

	assert_in_range(count, 1, RING_MAX_BUFFERS);
	assert_true(ring->free_count);

	uint16_t head = ring->free_heads[--ring->free_count];
	uint64_t table = ring->indirect_tables + head * RING_MAX_BUFFERS * 16ULL;
	struct vring_desc descriptor;

	for (unsigned i = 0; i < count; i++) {
		uint16_t flags = (buffers[i].writable ? VRING_DESC_F_WRITE : 0) |
				 (i + 1 < count ? VRING_DESC_F_NEXT : 0);

		descriptor = (struct vring_desc){buffers[i].address, buffers[i].len, flags, i + 1};
		guest_write_descriptor(rig, table, i, descriptor);
	}
	if (count > 1)
		descriptor = (struct vring_desc){table, count * 16, VRING_DESC_F_INDIRECT, 0};
	guest_write_descriptor(rig, ring->descriptors, head, descriptor);
	ring_offer(rig, queue, head);
	return head;
}

void ring_offer(struct rig *rig, unsigned queue, uint16_t head)
{
	struct ring *ring = &rig->driver.ring[queue];

	write_word(rig, ring->available + 4 + 2ULL * (ring->next_available % ring->size), head);
	write_word(rig, ring->available + 2, ++ring->next_available);
}

void ring_kick(struct rig *rig, unsigned queue)
{
	struct ring *ring = &rig->driver.ring[queue];
	uint16_t event = read_word(rig, ring->used + 4 + 8ULL * ring->size);

	if (!(rig->driver.features & VIRTIO_FEATURE(VIRTIO_RING_F_EVENT_IDX)) ||
	    vring_need_event(event, ring->next_available, ring->kicked_at))
		fd_signal(rig->env.kick_fd);
	ring->kicked_at = ring->next_available;
}

bool ring_take(struct rig *rig, unsigned queue, struct used *used)
{
	struct ring *ring = &rig->driver.ring[queue];

	if (read_word(rig, ring->used + 2) == ring->next_used) {
		write_word(rig, ring->available + 4 + 2ULL * ring->size, ring->next_used);
		return false;
	}

	const uint8_t *entry =
		guest_bytes(rig, ring->used + 4 + 8ULL * (ring->next_used++ % ring->size), 8);

	*used = (struct used){load_le32(entry), load_le32(entry + 4)};
	if (ring->free_count < ring->size)
		ring->free_heads[ring->free_count++] = used->head;
	return true;
}

uint32_t ring_exchange(struct rig *rig, unsigned queue, const struct buffer *buffers,
		       unsigned count)
{
	uint16_t head = ring_add(rig, queue, buffers, count);
	struct used used = {0}, extra;

	ring_kick(rig, queue);
	rig_settle(rig);
	assert_true(ring_take(rig, queue, &used));
	assert_false(ring_take(rig, queue, &extra));
	assert_int_equal(used.head, head);
	return used.len;
}

void rig_save(struct rig *rig, struct checkpoint *checkpoint)
{
	virtio_pause(rig->dev);
	rig_settle(rig);
	*checkpoint = (struct checkpoint){.driver = rig->driver, .ram = malloc(rig->ram.size)};
	memcpy(checkpoint->ram, rig->ram.host, rig->ram.size);
	virtio_save(rig->dev, &checkpoint->state);
	assert_false(checkpoint->state.failed);
}

void rig_load(struct rig *rig, const struct checkpoint *checkpoint)
{
	struct err err;

	virtio_pause(rig->dev);
	rig_settle(rig);
	rig->driver = checkpoint->driver;
	memcpy(rig->ram.host, checkpoint->ram, rig->ram.size);
	if (rig->shadow)
		memcpy(rig->shadow, checkpoint->ram, rig->ram.size);
	if (virtio_load(rig->dev, buf_slice(&checkpoint->state), &err))
		fail_msg("%s", err.text);
	rig_interrupted(rig);
}

void checkpoint_free(struct checkpoint *checkpoint)
{
	buf_free(&checkpoint->state);
	free(checkpoint->ram);
}

/* The pattern from `offset` to the end of its period. */
static struct slice pattern_at(uint64_t offset)
{
	static uint8_t period[PATTERN_PERIOD];
	static uint64_t seed;

	for (size_t i = seed ? PATTERN_PERIOD : 0; i < PATTERN_PERIOD; i++) {
		seed = seed * 6364136223846793005ULL + 1442695040888963407ULL;
		period[i] = seed >> 56;
	}
	offset %= PATTERN_PERIOD;
	return (struct slice){period + offset, PATTERN_PERIOD - offset};
}

void fill_pattern(void *to, uint64_t offset, size_t len)
{
	for (size_t done = 0, part; done < len; done += part) {
		struct slice pattern = pattern_at(offset + done);

		part = min_u64(len - done, pattern.len);
		memcpy((uint8_t *)to + done, pattern.data, part);
	}
}

void assert_pattern(const void *data, uint64_t offset, size_t len)
{
	for (size_t done = 0, part; done < len; done += part) {
		struct slice pattern = pattern_at(offset + done);

		part = min_u64(len - done, pattern.len);
		if (memcmp((const uint8_t *)data + done, pattern.data, part) != 0)
			fail_msg("wrong bytes near offset %llu",
				 (unsigned long long)(offset + done));
	}
}
