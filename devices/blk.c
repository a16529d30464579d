/*
 * virtio-blk (virtio 1.2, section 5.2). A request has one loop operation at a time, straight to or
 * from guest RAM, and takes another step after each span of the disk and each short transfer.
 */
#include "devices/blk.h"

#include <linux/virtio_blk.h>
#include <linux/virtio_ids.h>
#include <stdlib.h>

#include "devices/throttle.h"
#include "devices/virtio/device.h"

#define QUEUE_SIZE 256
#define SECTOR_BYTES 512

/* The header and the status take a segment each. */
#define MAX_DATA_SEGMENTS (VIRTQ_MAX_SEGMENTS - 2)
#define MAX_SEGMENT_BYTES (128 * KIB)
#define MAX_TRANSFER_BYTES (MAX_DATA_SEGMENTS * MAX_SEGMENT_BYTES)
#define MAX_DISCARD_SECTORS (GIB / SECTOR_BYTES)

/* No request starts beyond these, which bounds a drain and what the disk takes of a turn. */
#define MAX_IN_FLIGHT 64
#define MAX_IN_FLIGHT_BYTES (8 * MIB)

#define MIN_REQUEST_COST (4 * KIB)
#define BRIEF_BYTES (32 * KIB)

#define CONFIG(member) offsetof(struct virtio_blk_config, member)

/* Saved state: what the guest has read from the configuration, and relies on. */
enum {
	BLK_DISK_BYTES = 1,
	BLK_BLOCK_BYTES = 2
};

struct request {
	struct loop_op op;
	struct blk *blk;
	struct request *next_spare;
	uint16_t head;
	uint32_t type;
	uint8_t *status;
	uint32_t reply_len;   /* bytes before the status that success will have written */
	uint64_t offset, len; /* on the disk */
	struct iov_list data; /* what remains to be transferred */
	size_t cut_from_last; /* taken off the operation's last segment, to end it with its span */
	struct iovec storage[VIRTQ_MAX_SEGMENTS];
};

struct blk {
	struct virtio_device dev;
	struct disk *disk;
	char serial[VIRTIO_BLK_ID_BYTES];
	blk_io_error_fn *io_error;
	void *context;
	/* Allocated on first need and kept: at most MAX_IN_FLIGHT. */
	struct request *spare;
	uint64_t in_flight_bytes, read_bytes, written_bytes;
	struct throttle throttle;
};

static void finish(struct request *request, uint8_t status)
{
	struct blk *blk = request->blk;
	uint32_t written = 0;

	if (request->status) {
		*request->status = status;
		ram_mark_dirty(blk->dev.env.ram, request->status, 1);
		written = 1 + (status == VIRTIO_BLK_S_OK ? request->reply_len : 0);
	}
	virtq_push(&blk->dev.regs.queue[0], request->head, written);
	request->next_spare = blk->spare;
	blk->spare = request;
}

static void fail(struct request *request, int error)
{
	struct blk *blk = request->blk;

	log_limited(&blk->dev.log, "I/O on the guest's disk failed: %s", strerror(error));
	finish(request, VIRTIO_BLK_S_IOERR);
	if (blk->io_error)
		blk->io_error(blk->context, error);
}

static void submit(struct request *request, enum loop_op_kind kind, int fd, uint64_t offset)
{
	struct blk *blk = request->blk;

	request->op.kind = kind;
	request->op.fd = fd;
	request->op.offset = offset;
	blk->in_flight_bytes += request->data.len;
	virtio_io_begin(&blk->dev);
	loop_submit(blk->dev.env.loop, &request->op);
}

/* Transfers the next `len` bytes of the data. */
static void submit_transfer(struct request *request, enum loop_op_kind kind, int fd,
			    uint64_t offset, uint32_t len)
{
	struct iovec *iov = request->data.iov;
	unsigned count = 0;
	size_t covered = 0;

	while (covered < len)
		covered += iov[count++].iov_len;
	request->cut_from_last = covered - len;
	iov[count - 1].iov_len -= request->cut_from_last;
	request->op.iov = iov;
	request->op.iov_count = count;
	request->op.len = len;
	request->op.is_brief = len <= BRIEF_BYTES && !request->blk->dev.in_flight;
	submit(request, kind, fd, offset);
}

static void flush(struct request *request)
{
	const struct disk *disk = request->blk->disk;

	if (disk->flush_matters && disk->write_fd >= 0)
		submit(request, LOOP_FDATASYNC, disk->write_fd, 0);
	else
		finish(request, VIRTIO_BLK_S_OK);
}

/* Section 5.2.6.2: a driver that cannot ask for a flush is owed one with each change. */
static void finish_change(struct request *request)
{
	if (request->blk->dev.regs.features & VIRTIO_FEATURE(VIRTIO_BLK_F_FLUSH))
		finish(request, VIRTIO_BLK_S_OK);
	else
		flush(request);
}

static void continue_read(struct request *request)
{
	struct disk *disk = request->blk->disk;
	struct iov_list *data = &request->data;

	while (data->len) {
		uint64_t offset = request->offset + request->len - data->len;
		/* A short read may have stopped within a block, and the disk takes whole ones. */
		uint64_t done = offset % disk->block_size;
		struct disk_span span = disk->ops->locate(disk, offset - done, data->len + done);
		uint32_t len = span.len - done;

		if (span.fd >= 0) {
			submit_transfer(request, LOOP_READV, span.fd, span.offset + done, len);
			return;
		}
		iov_zero(request->blk->dev.env.ram, data, len);
		iov_skip(data, len);
	}
	request->blk->read_bytes += request->len;
	finish(request, VIRTIO_BLK_S_OK);
}

static void continue_write(struct request *request)
{
	struct disk *disk = request->blk->disk;
	uint32_t left = request->data.len;

	if (left) {
		submit_transfer(request, LOOP_WRITEV, disk->write_fd,
				request->offset + request->len - left, left);
		return;
	}
	if (request->len)
		disk->ops->written(disk, request->offset, request->len);
	request->blk->written_bytes += request->len;
	finish_change(request);
}

static void transferred(struct request *request, int result)
{
	bool reading = request->op.kind == LOOP_READV;

	request->data.iov[request->op.iov_count - 1].iov_len += request->cut_from_last;
	if (reading)
		iov_mark_dirty(request->blk->dev.env.ram, &request->data, request->op.len);
	if (result <= 0 && result != -EINTR) {
		fail(request, result ? -result : EIO);
		return;
	}
	if (result > 0)
		iov_skip(&request->data, (uint32_t)result);
	if (reading)
		continue_read(request);
	else
		continue_write(request);
}

static void completed(struct loop_op *op, int result)
{
	struct request *request = CONTAINER_OF(op, struct request, op);
	struct blk *blk = request->blk;

	blk->in_flight_bytes -= request->data.len;
	if (op->kind == LOOP_READV || op->kind == LOOP_WRITEV) {
		transferred(request, result);
	} else if (op->kind == LOOP_PUNCH && result == -EOPNOTSUPP) {
		finish(request, VIRTIO_BLK_S_UNSUPP); /* Linux then writes the zeros itself */
	} else if (result < 0) {
		fail(request, -result);
	} else if (op->kind == LOOP_PUNCH) {
		blk->disk->ops->discarded(blk->disk, request->offset, request->len);
		finish_change(request);
	} else {
		finish(request, VIRTIO_BLK_S_OK);
	}
	virtio_io_end(&blk->dev);
	virtio_serve(&blk->dev);
}

static bool set_range(struct request *request, uint64_t sector, uint64_t len)
{
	const struct disk *disk = request->blk->disk;

	request->offset = sector * SECTOR_BYTES;
	request->len = len;
	return sector <= disk->size / SECTOR_BYTES &&
	       range_fits(request->offset, len, disk->size) &&
	       (request->offset | len) % disk->block_size == 0;
}

static void start_transfer(struct request *request, uint64_t sector, struct virtq_chain *chain)
{
	bool reading = request->type == VIRTIO_BLK_T_IN;
	struct iov_list data = reading ? chain->writable : chain->readable;
	uint32_t misdirected = reading ? chain->readable.len : chain->writable.len;

	if (misdirected || data.len > MAX_TRANSFER_BYTES || !set_range(request, sector, data.len) ||
	    (!reading && request->blk->disk->write_fd < 0)) {
		finish(request, VIRTIO_BLK_S_IOERR);
		return;
	}
	request->data = data;
	if (data.len > MIN_REQUEST_COST)
		throttle_charge(&request->blk->throttle, data.len - MIN_REQUEST_COST);
	if (reading) {
		request->reply_len = data.len;
		continue_read(request);
	} else {
		continue_write(request);
	}
}

/* Discard and write-zeroes are the same here: a hole reads as zeros. */
static void start_punch(struct request *request, struct iov_list *ranges)
{
	const struct disk *disk = request->blk->disk;
	uint32_t known_flags =
		request->type == VIRTIO_BLK_T_WRITE_ZEROES ? VIRTIO_BLK_WRITE_ZEROES_FLAG_UNMAP : 0;
	struct virtio_blk_discard_write_zeroes range;

	if (disk->write_fd < 0 || !iov_take(ranges, &range, sizeof(range)) || ranges->len ||
	    le32toh(range.num_sectors) > MAX_DISCARD_SECTORS ||
	    !set_range(request, le64toh(range.sector),
		       (uint64_t)le32toh(range.num_sectors) * SECTOR_BYTES)) {
		finish(request, VIRTIO_BLK_S_IOERR);
	} else if (le32toh(range.flags) & ~known_flags) {
		finish(request, VIRTIO_BLK_S_UNSUPP);
	} else if (!request->len) {
		finish(request, VIRTIO_BLK_S_OK);
	} else {
		request->op.len = request->len;
		submit(request, LOOP_PUNCH, disk->write_fd, request->offset);
	}
}

static uint8_t *take_last_byte(struct iov_list *list)
{
	if (!list->len)
		return NULL;

	const struct iovec *last = &list->iov[list->count - 1];
	uint8_t *byte = (uint8_t *)last->iov_base + last->iov_len - 1;

	iov_truncate(list, list->len - 1);
	return byte;
}

static void start(struct request *request, struct virtq_chain *chain)
{
	struct blk *blk = request->blk;
	struct virtio_blk_outhdr header;

	request->head = chain->head;
	request->reply_len = 0;
	request->data = (struct iov_list){0};
	request->status = take_last_byte(&chain->writable);
	if (!request->status || !iov_take(&chain->readable, &header, sizeof(header))) {
		finish(request, VIRTIO_BLK_S_IOERR);
		return;
	}
	request->type = le32toh(header.type);
	switch (request->type) {
	case VIRTIO_BLK_T_IN:
	case VIRTIO_BLK_T_OUT:
		start_transfer(request, le64toh(header.sector), chain);
		break;
	case VIRTIO_BLK_T_FLUSH:
		flush(request);
		break;
	case VIRTIO_BLK_T_DISCARD:
	case VIRTIO_BLK_T_WRITE_ZEROES:
		start_punch(request, &chain->readable);
		break;
	case VIRTIO_BLK_T_GET_ID:
		request->reply_len = min_u64(chain->writable.len, sizeof(blk->serial));
		iov_write(blk->dev.env.ram, &chain->writable, blk->serial, request->reply_len);
		finish(request, VIRTIO_BLK_S_OK);
		break;
	default:
		finish(request, VIRTIO_BLK_S_UNSUPP);
	}
}

static bool ensure_spare(struct blk *blk)
{
	if (blk->spare)
		return true;
	blk->spare = malloc(sizeof(struct request));
	if (!blk->spare)
		return false;
	blk->spare->op = (struct loop_op){.done = completed};
	blk->spare->blk = blk;
	blk->spare->next_spare = NULL;
	return true;
}

/* When it stops at a limit on what is in flight, the next completion serves the queue again. */
static void serve(struct virtio_device *dev)
{
	struct blk *blk = CONTAINER_OF(dev, struct blk, dev);
	struct virtq_chain chain;
	uint64_t read_bytes = 0;

	for (unsigned started = 0;
	     dev->in_flight < MAX_IN_FLIGHT && blk->in_flight_bytes < MAX_IN_FLIGHT_BYTES;
	     started++) {
		/* Bad requests, and reads of zeros, finish here and so are never in flight. */
		if (started == QUEUE_SIZE || read_bytes >= MAX_IN_FLIGHT_BYTES) {
			virtio_yield(dev);
			return;
		}
		if (!ensure_spare(blk)) {
			if (!dev->in_flight)
				virtio_fail(dev, "the host is out of memory");
			return;
		}

		struct request *request = blk->spare;

		if (!virtq_pop(&dev->regs.queue[0], &chain, request->storage))
			return;
		if (!throttle_admits(&blk->throttle)) {
			virtq_unpop(&dev->regs.queue[0], 1);
			return;
		}
		throttle_charge(&blk->throttle, MIN_REQUEST_COST);
		blk->spare = request->next_spare;
		start(request, &chain);
		read_bytes += request->reply_len;
	}
}

static void save(const struct virtio_device *dev, struct buf *out)
{
	const struct disk *disk = CONTAINER_OF(dev, struct blk, dev)->disk;

	put_u64(out, BLK_DISK_BYTES, load_le64(dev->config + CONFIG(capacity)) * SECTOR_BYTES);
	put_u64(out, BLK_BLOCK_BYTES, disk->block_size);
}

static int load(struct virtio_device *dev, struct fields *in, struct err *err)
{
	const struct disk *disk = CONTAINER_OF(dev, struct blk, dev)->disk;
	uint64_t size = get_u64(in, BLK_DISK_BYTES);
	uint64_t block_size = get_u64(in, BLK_BLOCK_BYTES);

	if (in->bad)
		return err_set(err, EINVAL, "its state is damaged");
	if (size > disk->size || block_size != disk->block_size)
		return err_set(err, EINVAL, "the guest knows a larger disk, or another block size");
	store_le64(dev->config + CONFIG(capacity), size / SECTOR_BYTES);
	return 0;
}

static void fini(struct virtio_device *dev)
{
	struct blk *blk = CONTAINER_OF(dev, struct blk, dev);

	throttle_fini(&blk->throttle);
	for (struct request *request; (request = blk->spare);) {
		blk->spare = request->next_spare;
		free(request);
	}
}

static const struct virtio_ops blk_ops = {
	.name = "block",
	.id = VIRTIO_ID_BLOCK,
	.queue_count = 1,
	.max_queue_size = QUEUE_SIZE,
	.serve = serve,
	.save = save,
	.load = load,
	.fini = fini,
};

static void describe_disk(uint8_t *config, const struct disk *disk)
{
	store_le64(config + CONFIG(capacity), disk->size / SECTOR_BYTES);
	store_le32(config + CONFIG(size_max), MAX_SEGMENT_BYTES);
	store_le32(config + CONFIG(seg_max), MAX_DATA_SEGMENTS);
	store_le32(config + CONFIG(blk_size), disk->block_size);
	store_le32(config + CONFIG(max_discard_sectors), MAX_DISCARD_SECTORS);
	store_le32(config + CONFIG(max_discard_seg), 1);
	store_le32(config + CONFIG(discard_sector_alignment), disk->block_size / SECTOR_BYTES);
	store_le32(config + CONFIG(max_write_zeroes_sectors), MAX_DISCARD_SECTORS);
	store_le32(config + CONFIG(max_write_zeroes_seg), 1);
	config[CONFIG(write_zeroes_may_unmap)] = 1;
}

int virtio_blk_create(struct virtio_device **out, const struct virtio_env *env, struct disk *disk,
		      const char *serial, struct err *err)
{
	uint64_t features =
		VIRTIO_FEATURE(VIRTIO_BLK_F_SIZE_MAX) | VIRTIO_FEATURE(VIRTIO_BLK_F_SEG_MAX) |
		VIRTIO_FEATURE(VIRTIO_BLK_F_BLK_SIZE) | VIRTIO_FEATURE(VIRTIO_BLK_F_FLUSH);

	if (disk->write_fd < 0)
		features |= VIRTIO_FEATURE(VIRTIO_BLK_F_RO);
	else
		features |= VIRTIO_FEATURE(VIRTIO_BLK_F_DISCARD) |
			    VIRTIO_FEATURE(VIRTIO_BLK_F_WRITE_ZEROES);

	int rc = virtio_create(out, sizeof(struct blk), &blk_ops, env, features, err);

	if (rc)
		return rc;

	struct blk *blk = CONTAINER_OF(*out, struct blk, dev);

	blk->disk = disk;
	blk->throttle.dev = &blk->dev;
	memcpy(blk->serial, serial, strnlen(serial, sizeof(blk->serial)));
	describe_disk(blk->dev.config, disk);
	return 0;
}

void virtio_blk_on_io_error(struct virtio_device *dev, blk_io_error_fn *io_error, void *context)
{
	struct blk *blk = CONTAINER_OF(dev, struct blk, dev);

	blk->io_error = io_error;
	blk->context = context;
}

void virtio_blk_set_rate(struct virtio_device *dev, uint64_t bytes_per_second)
{
	throttle_set_rate(&CONTAINER_OF(dev, struct blk, dev)->throttle, bytes_per_second);
}

void virtio_blk_share_rate(struct virtio_device *dev, struct virtio_device *other)
{
	CONTAINER_OF(dev, struct blk, dev)->throttle.shared =
		&CONTAINER_OF(other, struct blk, dev)->throttle.own;
}

void virtio_blk_on_throttle(struct virtio_device *dev, void (*began)(void *context), void *context)
{
	struct blk *blk = CONTAINER_OF(dev, struct blk, dev);

	blk->throttle.spell_began = began;
	blk->throttle.context = context;
}

struct blk_counters virtio_blk_counters(const struct virtio_device *dev)
{
	const struct blk *blk = CONTAINER_OF(dev, struct blk, dev);

	return (struct blk_counters){blk->read_bytes, blk->written_bytes, blk->throttle.spells};
}

void virtio_blk_announce_size(struct virtio_device *dev)
{
	uint64_t sectors = CONTAINER_OF(dev, struct blk, dev)->disk->size / SECTOR_BYTES;

	if (load_le64(dev->config + CONFIG(capacity)) != sectors) {
		store_le64(dev->config + CONFIG(capacity), sectors);
		virtio_config_changed(dev);
	}
}
