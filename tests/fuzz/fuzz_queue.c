/* The walker of virtqueues, under a device that checks each chain and uses every byte of it. */
#include <linux/virtio_ring.h>

#include "tests/fuzz/guest.h"

#define QUEUE_SIZE 16

static void check_list(const struct ram *ram, const struct iov_list *list)
{
	uint64_t total = 0;

	for (unsigned i = 0; i < list->count; i++) {
		uint64_t offset = (uintptr_t)list->iov[i].iov_base - (uintptr_t)ram->host;

		check(offset < ram->size && list->iov[i].iov_len);
		check(range_fits(offset % MIB, list->iov[i].iov_len, MIB));
		total += list->iov[i].iov_len;
	}
	check(total == list->len);
}

static uint32_t use_chain(struct virtio_device *dev, struct virtq_chain *chain)
{
	struct iovec storage[VIRTQ_MAX_SEGMENTS];
	struct iov_list *room = &chain->writable;
	struct ram *ram = dev->env.ram;
	uint16_t cuts[2] = {0};

	check(chain->head < dev->regs.queue[0].config.size);
	check(chain->readable.count + room->count <= VIRTQ_MAX_SEGMENTS);
	check_list(ram, &chain->readable);
	check_list(ram, room);
	if (!iov_take(&chain->readable, cuts, sizeof(cuts)))
		return 0;
	check_list(ram, &chain->readable);

	uint32_t skipped = min_u64(cuts[0], room->len), len = min_u64(cuts[1], room->len - skipped);

	check_list(ram, &(struct iov_list){storage, iov_slice(room, skipped, len, storage), len});
	iov_skip(room, skipped);
	iov_truncate(room, len);
	check_list(ram, room);
	iov_zero(ram, room, len);
	iov_write(ram, room, cuts, min_u64(len, sizeof(cuts)));
	return len;
}

static void serve(struct virtio_device *dev)
{
	struct iovec storage[VIRTQ_MAX_SEGMENTS];
	struct virtq_chain chain;

	if (virtq_pop(&dev->regs.queue[0], &chain, storage))
		virtq_unpop(&dev->regs.queue[0], 1);
	virtio_serve_each(dev, 0, QUEUE_SIZE, use_chain);
}

static int create(struct virtio_device **out, const struct virtio_env *env, struct err *err)
{
	static const struct virtio_ops ops = {.name = "test",
					      .id = 1,
					      .queue_count = 1,
					      .max_queue_size = QUEUE_SIZE,
					      .serve = serve};

	return virtio_create(out, sizeof(**out), &ops, env, 0, err);
}

void fuzz_one(struct slice input)
{
	guest_run(&(struct fuzzed_device){create, NULL}, input);
}

static void put_poke(struct buf *script, uint32_t offset, const void *data, size_t len)
{
	IN_FIELD (script, STEP_POKE) {
		append(script, offset, 4);
		buf_append(script, data, len);
	}
}

void fuzz_seeds(void)
{
	const struct vring_desc table[] = {
		{GUEST_RINGS, 8, VRING_DESC_F_NEXT, 1},
		{GUEST_HIGH_START, 64, VRING_DESC_F_WRITE, 0},
		{GUEST_RINGS, 32, VRING_DESC_F_INDIRECT, 0},
	};
	const uint16_t available[] = {0, 2, 0, 2};
	struct buf script = {0};

	put_start(&script);
	put_poke(&script, GUEST_RINGS, table, sizeof(table));
	put_poke(&script, GUEST_RINGS + PAGE_BYTES, available, sizeof(available));
	put_run(&script);
	guest_seed(&script);
	put_start(&script);
	put_chain(&script, 0, (uint16_t[]){3, 40}, 4, 0, 64);
	put_run(&script);
	guest_seed(&script);
}
