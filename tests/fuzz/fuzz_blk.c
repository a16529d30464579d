#include <linux/virtio_blk.h>
#include <sys/mman.h>
#include <unistd.h>

#include "devices/blk.h"
#include "tests/fuzz/guest.h"

#define DISK_BYTES (256 * KIB)

enum {
	STEP_RATE = STEP_DEVICE, /* u64 bytes a second */
	STEP_CUT_FILE,           /* u32 size, which makes reads come short */
};

static struct disk disk = {.write_fd = -1};

static void check_range(struct disk *self, uint64_t offset, uint64_t len)
{
	check(len && range_fits(offset, len, self->size) && (offset | len) % self->block_size == 0);
}

/* Two blocks from the file, then one of zeros. */
static struct disk_span locate(struct disk *self, uint64_t offset, uint64_t len)
{
	uint64_t place = offset / PAGE_BYTES % 3;

	check_range(self, offset, len);
	return (struct disk_span){place == 2 ? -1 : self->write_fd, offset,
				  min_u64(len, (place ? 1 : 2) * PAGE_BYTES)};
}

static int create(struct virtio_device **out, const struct virtio_env *env, struct err *err)
{
	static const struct disk_ops ops = {locate, check_range, check_range};

	disk = (struct disk){&ops, DISK_BYTES, PAGE_BYTES, memfd_create("disk", MFD_CLOEXEC), true};
	check(!fd_pwrite_all(disk.write_fd, "data", 4, 0) && !ftruncate(disk.write_fd, DISK_BYTES));
	return virtio_blk_create(out, env, &disk, "fuzz", err);
}

static void take_step(struct virtio_device *dev, struct field step)
{
	if (step.tag == STEP_RATE)
		virtio_blk_set_rate(dev, take(&step.value, 8));
	else if (step.tag == STEP_CUT_FILE)
		check(!ftruncate(disk.write_fd, take(&step.value, 4) % DISK_BYTES));
}

void fuzz_one(struct slice input)
{
	guest_run(&(struct fuzzed_device){create, take_step}, input);
	check(lseek(disk.write_fd, 0, SEEK_END) <= (off_t)DISK_BYTES);
	fd_close(&disk.write_fd);
}

static void seed_request(uint32_t type, size_t len, uint16_t zeros, uint32_t reply_len)
{
	const struct {
		struct virtio_blk_outhdr header;
		struct virtio_blk_discard_write_zeroes range;
	} request = {{.type = type}, {.sector = 8, .num_sectors = 8}};
	struct buf script = {0};

	put_start(&script);
	put_chain(&script, 0, &request, len, zeros, reply_len + 1);
	put_run(&script);
	put_u64(&script, STEP_RATE, 1000);
	put_u64(&script, STEP_CUT_FILE, 5000);
	put_chain(&script, 0, &request, len, zeros, reply_len + 1);
	put_run(&script);
	guest_seed(&script);
}

void fuzz_seeds(void)
{
	seed_request(VIRTIO_BLK_T_IN, 16, 0, 4 * PAGE_BYTES);
	seed_request(VIRTIO_BLK_T_OUT, 32, PAGE_BYTES - 16, 0);
	seed_request(VIRTIO_BLK_T_FLUSH, 16, 0, 0);
	seed_request(VIRTIO_BLK_T_GET_ID, 16, 0, VIRTIO_BLK_ID_BYTES);
	seed_request(VIRTIO_BLK_T_DISCARD, 32, 0, 0);
	seed_request(VIRTIO_BLK_T_WRITE_ZEROES, 32, 0, 0);
}
