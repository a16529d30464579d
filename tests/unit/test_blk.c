#include <fcntl.h>
#include <linux/virtio_blk.h>
#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "devices/blk.h"
#include "tests/unit/virtio_driver.h"

#define BLOCK 4096
#define BLOCKS 256
#define DISK_BYTES (BLOCKS * BLOCK)
#define SECTORS_PER_BLOCK (BLOCK / 512)
#define UNTOUCHED 0xee
#define REQUEST_BYTES 64
#define STATUS_OFFSET 32

enum layer {
	BASE,
	TOP,
	ZEROS
};

/* A base that holds the pattern, under a top that takes the writes. */
static struct {
	struct disk disk;
	int base;
	enum layer layer[BLOCKS];
	unsigned lookups, restore_base_at_lookup;
	int error;
} store;

static struct rig rig;
static uint64_t requests, data;

static void write_base(void)
{
	static uint8_t bytes[DISK_BYTES];

	fill_pattern(bytes, 0, sizeof(bytes));
	assert_int_equal(fd_pwrite_all(store.base, bytes, sizeof(bytes), 0), 0);
}

static void assert_whole_blocks(uint64_t offset, uint64_t len)
{
	assert_true(len && range_fits(offset, len, DISK_BYTES) && (offset | len) % BLOCK == 0);
}

static struct disk_span locate(struct disk *disk, uint64_t offset, uint64_t len)
{
	const int fds[] = {[BASE] = store.base, [TOP] = disk->write_fd, [ZEROS] = -1};
	uint64_t same = 0;

	assert_whole_blocks(offset, len);
	if (++store.lookups == store.restore_base_at_lookup)
		write_base();
	while (same < len && store.layer[(offset + same) / BLOCK] == store.layer[offset / BLOCK])
		same += BLOCK;
	return (struct disk_span){fds[store.layer[offset / BLOCK]], offset, same};
}

static void set_layer(uint64_t offset, uint64_t len, enum layer layer)
{
	assert_whole_blocks(offset, len);
	for (uint64_t at = offset; at < offset + len; at += BLOCK)
		store.layer[at / BLOCK] = layer;
}

static void written(struct disk *disk, uint64_t offset, uint64_t len)
{
	(void)disk;
	set_layer(offset, len, TOP);
}

static void discarded(struct disk *disk, uint64_t offset, uint64_t len)
{
	(void)disk;
	set_layer(offset, len, ZEROS);
}

static void hear_error(void *context, int error)
{
	*(int *)context = error;
}

static void create(void)
{
	struct err err;

	virtio_destroy(rig.dev);
	assert_int_equal(virtio_blk_create(&rig.dev, &rig.env, &store.disk, "root", &err), 0);
	virtio_blk_on_io_error(rig.dev, hear_error, &store.error);
}

static int set_up(void **state)
{
	static const struct disk_ops ops = {locate, written, discarded};

	(void)state;
	memset(&store, 0, sizeof(store));
	store.disk = (struct disk){&ops, DISK_BYTES, BLOCK, memfd_create("top", MFD_CLOEXEC), true};
	store.base = memfd_create("base", MFD_CLOEXEC);
	write_base();
	rig_open(&rig, 4);
	create();
	rig_start(&rig, 0);
	requests = guest_alloc(&rig, RING_MAX_SIZE * REQUEST_BYTES);
	data = RIG_HIGH_START;
	guest_fill(&rig, data, UNTOUCHED, DISK_BYTES);
	return 0;
}

static int tear_down(void **state)
{
	(void)state;
	rig_close(&rig);
	fd_close(&store.base);
	fd_close(&store.disk.write_fd);
	return 0;
}

static uint8_t status_of(unsigned slot)
{
	return *guest_bytes(&rig, requests + slot * REQUEST_BYTES + STATUS_OFFSET, 1);
}

/* Queues a request whose data is cut into uneven segments, as is its header. */
static void queue(unsigned slot, uint32_t type, uint64_t sector, uint64_t address, uint32_t len)
{
	const struct virtio_blk_outhdr header = {.type = type, .sector = sector};
	const uint64_t at = requests + slot * REQUEST_BYTES;
	const bool in = type == VIRTIO_BLK_T_IN || type == VIRTIO_BLK_T_GET_ID;
	const struct buffer chain[] = {
		{at, 5, false},
		{at + 5, sizeof(header) - 5, false},
		{address, len / 7, in},
		{address + len / 7, len / 2, in},
		{address + len / 7 + len / 2, len - len / 7 - len / 2, in},
		{at + STATUS_OFFSET, 1, true},
	};

	guest_fill(&rig, at, UNTOUCHED, REQUEST_BYTES);
	guest_write(&rig, at, &header, sizeof(header));
	ring_add(&rig, 0, chain, ARRAY_LEN(chain));
}

static uint8_t perform(uint32_t type, uint64_t sector, uint32_t len)
{
	struct used used;

	queue(0, type, sector, data, len);
	ring_kick(&rig, 0);
	rig_settle(&rig);
	assert_true(ring_take(&rig, 0, &used));
	if (type == VIRTIO_BLK_T_IN && status_of(0) == VIRTIO_BLK_S_OK)
		assert_int_equal(used.len, len + 1);
	return status_of(0);
}

static uint8_t punch(uint32_t type, uint64_t sector, uint32_t sectors, uint32_t flags)
{
	const struct virtio_blk_discard_write_zeroes range = {sector, sectors, flags};

	guest_write(&rig, data, &range, sizeof(range));
	return perform(type, 0, sizeof(range));
}

static void assert_filled(uint64_t address, uint8_t byte, uint32_t len)
{
	const uint8_t *bytes = guest_bytes(&rig, address, len);

	assert_int_equal(bytes[0], byte);
	assert_memory_equal(bytes, bytes + 1, len - 1);
}

/* Runs the loop only until the kick has been taken, so that the I/O has yet to happen. */
static void leave_in_flight(void)
{
	ring_kick(&rig, 0);
	while (virtio_drained(rig.dev))
		loop_run_once(rig.env.loop, 0);
}

static void a_read_crosses_the_base_writes_and_holes(void **state)
{
	(void)state;
	guest_fill(&rig, data, 'w', 2 * BLOCK);
	assert_int_equal(perform(VIRTIO_BLK_T_OUT, 1 * SECTORS_PER_BLOCK, 2 * BLOCK), 0);
	assert_int_equal(punch(VIRTIO_BLK_T_DISCARD, 2 * SECTORS_PER_BLOCK, SECTORS_PER_BLOCK, 0),
			 0);
	assert_int_equal(punch(VIRTIO_BLK_T_WRITE_ZEROES, 6 * SECTORS_PER_BLOCK, SECTORS_PER_BLOCK,
			       VIRTIO_BLK_WRITE_ZEROES_FLAG_UNMAP),
			 0);
	assert_int_equal(perform(VIRTIO_BLK_T_FLUSH, 0, 0), 0);
	assert_int_equal(lseek(store.disk.write_fd, BLOCK, SEEK_HOLE), 2 * BLOCK);

	assert_int_equal(perform(VIRTIO_BLK_T_IN, 0, 8 * BLOCK), 0);
	assert_pattern(guest_bytes(&rig, data, BLOCK), 0, BLOCK);
	assert_filled(data + 1 * BLOCK, 'w', BLOCK);
	assert_filled(data + 2 * BLOCK, 0, BLOCK);
	assert_pattern(guest_bytes(&rig, data + 3 * BLOCK, 3 * BLOCK), 3 * BLOCK, 3 * BLOCK);
	assert_filled(data + 6 * BLOCK, 0, BLOCK);
	assert_pattern(guest_bytes(&rig, data + 7 * BLOCK, BLOCK), 7 * BLOCK, BLOCK);
	assert_filled(data + 8 * BLOCK, UNTOUCHED, BLOCK);
}

static void the_disk_describes_itself(void **state)
{
	(void)state;
	assert_int_equal(mmio_read(&rig, VIRTIO_MMIO_CONFIG), DISK_BYTES / 512);
	assert_int_equal(
		mmio_read(&rig, VIRTIO_MMIO_CONFIG + offsetof(struct virtio_blk_config, blk_size)),
		BLOCK);
	assert_int_equal(perform(VIRTIO_BLK_T_GET_ID, 0, 64), 0);
	assert_string_equal(guest_bytes(&rig, data, VIRTIO_BLK_ID_BYTES), "root");
	assert_filled(data + VIRTIO_BLK_ID_BYTES, UNTOUCHED, 44);
}

static void bad_ranges_of_every_type_fail_and_change_nothing(void **state)
{
	const uint64_t end = DISK_BYTES / 512;
	const uint64_t ranges[][2] = {{end, 8},        {end - 8, 16},        {end + 8, 0},
				      {1ULL << 55, 8}, {UINT64_MAX - 7, 16}, {1, 8},
				      {0, 1}};

	(void)state;
	for (size_t i = 0; i < ARRAY_LEN(ranges); i++) {
		uint64_t sector = ranges[i][0], count = ranges[i][1];

		assert_int_equal(perform(VIRTIO_BLK_T_IN, sector, count * 512), VIRTIO_BLK_S_IOERR);
		assert_int_equal(perform(VIRTIO_BLK_T_OUT, sector, count * 512),
				 VIRTIO_BLK_S_IOERR);
		assert_int_equal(punch(VIRTIO_BLK_T_DISCARD, sector, count, 0), VIRTIO_BLK_S_IOERR);
		assert_int_equal(punch(VIRTIO_BLK_T_WRITE_ZEROES, sector, count, 0),
				 VIRTIO_BLK_S_IOERR);
	}
	assert_int_equal(punch(VIRTIO_BLK_T_DISCARD, 8, UINT32_MAX - 7, 0), VIRTIO_BLK_S_IOERR);
	assert_int_equal(lseek(store.disk.write_fd, 0, SEEK_END), 0);
	assert_int_equal(store.error, 0);
	assert_int_equal(perform(VIRTIO_BLK_T_IN, 0, DISK_BYTES), 0);
	assert_pattern(guest_bytes(&rig, data, DISK_BYTES), 0, DISK_BYTES);
}

static void malformed_requests_come_back_and_the_next_one_works(void **state)
{
	const struct buffer header = {requests, 16, false};
	const struct buffer status = {requests + STATUS_OFFSET, 1, true};

	(void)state;
	assert_int_equal(ring_exchange(&rig, 0, &header, 1), 0);
	assert_int_equal(ring_exchange(&rig, 0, &(struct buffer){requests, 0, true}, 1), 0);
	assert_int_equal(
		ring_exchange(&rig, 0, (struct buffer[]){{requests, 15, false}, status}, 2), 1);
	assert_int_equal(status_of(0), VIRTIO_BLK_S_IOERR);
	guest_fill(&rig, requests, 0, REQUEST_BYTES);
	ring_exchange(&rig, 0, (struct buffer[]){header, {data, BLOCK, false}, status}, 3);
	assert_int_equal(status_of(0), VIRTIO_BLK_S_IOERR);
	assert_int_equal(perform(VIRTIO_BLK_T_DISCARD, 0, 8), VIRTIO_BLK_S_IOERR);
	assert_int_equal(punch(VIRTIO_BLK_T_DISCARD, 0, 8, 1), VIRTIO_BLK_S_UNSUPP);
	assert_int_equal(perform(99, 0, 0), VIRTIO_BLK_S_UNSUPP);
	assert_int_equal(perform(VIRTIO_BLK_T_IN, 0, BLOCK), 0);
}

static void a_read_only_disk_refuses_changes(void **state)
{
	(void)state;
	fd_close(&store.disk.write_fd);
	create();
	rig_start(&rig, 0);
	assert_true(rig.driver.features & VIRTIO_FEATURE(VIRTIO_BLK_F_RO));
	assert_int_equal(perform(VIRTIO_BLK_T_OUT, 0, BLOCK), VIRTIO_BLK_S_IOERR);
	assert_int_equal(punch(VIRTIO_BLK_T_WRITE_ZEROES, 0, 8, 0), VIRTIO_BLK_S_IOERR);
	assert_int_equal(perform(VIRTIO_BLK_T_FLUSH, 0, 0), 0);
	assert_int_equal(store.error, 0);
}

static void a_short_read_is_resumed_or_fails(void **state)
{
	(void)state;
	assert_int_equal(ftruncate(store.base, BLOCK + 1000), 0);
	store.restore_base_at_lookup = 2;
	assert_int_equal(perform(VIRTIO_BLK_T_IN, 0, 4 * BLOCK), 0);
	assert_int_equal(store.lookups, 2);
	assert_pattern(guest_bytes(&rig, data, 4 * BLOCK), 0, 4 * BLOCK);

	guest_fill(&rig, data, UNTOUCHED, 4 * BLOCK);
	assert_int_equal(ftruncate(store.base, BLOCK + 1000), 0);
	assert_int_equal(perform(VIRTIO_BLK_T_IN, 0, 4 * BLOCK), VIRTIO_BLK_S_IOERR);
	assert_int_equal(store.error, EIO);
}

static void a_write_that_stops_short_is_not_a_success(void **state)
{
	struct rlimit usual, small;

	(void)state;
	getrlimit(RLIMIT_FSIZE, &usual);
	small = (struct rlimit){BLOCK + 1000, usual.rlim_max};
	signal(SIGXFSZ, SIG_IGN);
	setrlimit(RLIMIT_FSIZE, &small);

	uint8_t status = perform(VIRTIO_BLK_T_OUT, 0, 4 * BLOCK);

	setrlimit(RLIMIT_FSIZE, &usual);
	assert_int_equal(status, VIRTIO_BLK_S_IOERR);
	assert_int_equal(store.error, EFBIG);
	assert_int_equal(store.layer[0], BASE);
}

static void swap_top(const char *path)
{
	fd_close(&store.disk.write_fd);
	store.disk.write_fd = open(path, O_WRONLY | O_CLOEXEC);
}

static void a_full_host_disk_is_reported(void **state)
{
	(void)state;
	swap_top("/dev/full");
	assert_int_equal(perform(VIRTIO_BLK_T_OUT, 0, BLOCK), VIRTIO_BLK_S_IOERR);
	assert_int_equal(store.error, ENOSPC);
	assert_int_equal(perform(VIRTIO_BLK_T_IN, 0, BLOCK), 0);
}

/* /dev/null takes writes and refuses to be flushed, which shows when a flush is tried. */
static void flushes_reach_the_host_only_when_they_matter(void **state)
{
	(void)state;
	swap_top("/dev/null");
	assert_int_equal(perform(VIRTIO_BLK_T_OUT, 0, BLOCK), 0);
	assert_int_equal(perform(VIRTIO_BLK_T_FLUSH, 0, 0), VIRTIO_BLK_S_IOERR);
	rig_start(&rig, VIRTIO_FEATURE(VIRTIO_BLK_F_FLUSH));
	assert_int_equal(perform(VIRTIO_BLK_T_OUT, 0, BLOCK), VIRTIO_BLK_S_IOERR);
	store.disk.flush_matters = false;
	assert_int_equal(perform(VIRTIO_BLK_T_FLUSH, 0, 0), 0);
}

static void queue_a_read_of_each_block(void)
{
	for (unsigned i = 0; i < BLOCKS; i++)
		queue(i, VIRTIO_BLK_T_IN, i * SECTORS_PER_BLOCK, data + i * BLOCK, BLOCK);
}

static void assert_each_block_was_read(void)
{
	struct used used;

	for (unsigned i = 0; i < BLOCKS; i++) {
		assert_true(ring_take(&rig, 0, &used));
		assert_int_equal(status_of(i), VIRTIO_BLK_S_OK);
	}
	assert_false(ring_take(&rig, 0, &used));
	assert_pattern(guest_bytes(&rig, data, DISK_BYTES), 0, DISK_BYTES);
}

static void a_four_entry_loop_completes_a_full_queue_a_share_at_a_time(void **state)
{
	(void)state;
	queue_a_read_of_each_block();
	assert_int_equal(rig.driver.ring[0].free_count, 0);
	leave_in_flight();
	assert_in_range(store.lookups, 1, BLOCKS / 4);
	rig_settle(&rig);
	assert_each_block_was_read();
}

static void a_checkpoint_under_load_loses_no_request_and_no_interrupt(void **state)
{
	struct checkpoint saved;

	(void)state;
	queue_a_read_of_each_block();
	leave_in_flight();
	rig_save(&rig, &saved);
	assert_in_range(store.lookups, 1, BLOCKS - 1);
	assert_false(rig_interrupted(&rig));
	for (int fresh = 0; fresh < 2; fresh++) {
		if (fresh)
			create();
		rig_load(&rig, &saved);
		virtio_resume(rig.dev);
		assert_true(rig_interrupted(&rig));
		rig_settle(&rig);
		assert_each_block_was_read();
	}

	struct err err;

	store.disk.size -= BLOCK;
	create();
	assert_int_equal(virtio_load(rig.dev, buf_slice(&saved.state), &err), -EINVAL);
	checkpoint_free(&saved);
}

static void *reset_from_a_vcpu(void *status_seen)
{
	virtio_mmio_handle(rig.dev, &(struct bus_access){VIRTIO_MMIO_STATUS, 4, true, 0});
	*(uint8_t *)status_seen = rig.ram.host[requests + STATUS_OFFSET];
	return NULL;
}

static void resets_wait_for_io_in_flight_and_start_no_more(void **state)
{
	pthread_t vcpu[2];
	uint8_t status_seen[2];

	(void)state;
	queue_a_read_of_each_block();
	leave_in_flight();

	unsigned started = store.lookups;

	for (unsigned i = 0; i < 2; i++)
		pthread_create(&vcpu[i], NULL, reset_from_a_vcpu, &status_seen[i]);
	while (rig.dev->resets_waiting < 2) {
		loop_unlock(rig.env.loop);
		sched_yield();
		loop_lock(rig.env.loop);
	}
	rig_settle(&rig);
	loop_unlock(rig.env.loop);
	for (unsigned i = 0; i < 2; i++) {
		pthread_join(vcpu[i], NULL);
		assert_int_equal(status_seen[i], VIRTIO_BLK_S_OK);
	}
	loop_lock(rig.env.loop);
	fd_signal(rig.env.kick_fd);
	rig_settle(&rig);
	assert_int_equal(store.lookups, started);
	assert_int_equal(mmio_read(&rig, VIRTIO_MMIO_STATUS), 0);
}

static void destroying_the_device_reaps_its_io(void **state)
{
	(void)state;
	queue_a_read_of_each_block();
	leave_in_flight();
	virtio_destroy(rig.dev);
	rig.dev = NULL;
	assert_int_equal(loop_run_once(rig.env.loop, 1), -ETIMEDOUT);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_read_crosses_the_base_writes_and_holes),
		TEST(the_disk_describes_itself),
		TEST(bad_ranges_of_every_type_fail_and_change_nothing),
		TEST(malformed_requests_come_back_and_the_next_one_works),
		TEST(a_read_only_disk_refuses_changes),
		TEST(a_short_read_is_resumed_or_fails),
		TEST(a_write_that_stops_short_is_not_a_success),
		TEST(a_full_host_disk_is_reported),
		TEST(flushes_reach_the_host_only_when_they_matter),
		TEST(a_four_entry_loop_completes_a_full_queue_a_share_at_a_time),
		TEST(a_checkpoint_under_load_loses_no_request_and_no_interrupt),
		TEST(resets_wait_for_io_in_flight_and_start_no_more),
		TEST(destroying_the_device_reaps_its_io),
	};

	return run_on_backends(tests, ARRAY_LEN(tests));
}
