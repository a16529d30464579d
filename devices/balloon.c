#include "devices/balloon.h"

#include <linux/virtio_balloon.h>
#include <linux/virtio_ids.h>

#include "devices/virtio/device.h"

#define QUEUE_SIZE 64
/* Each chain can cost many system calls. */
#define CHAINS_PER_TURN 4
/* Linux lists 256. Any beyond this limit are not freed, which harms only the saving. */
#define MAX_PAGES_PER_CHAIN 1024

#define CONFIG_TARGET offsetof(struct virtio_balloon_config, num_pages)
#define CONFIG_INFLATED offsetof(struct virtio_balloon_config, actual)

/* Linux gives no number to the queues of features that are not offered. */
enum {
	INFLATE_QUEUE,
	DEFLATE_QUEUE,
	REPORTING_QUEUE,
	QUEUE_COUNT
};

/* Saved state. */
enum {
	BALLOON_TARGET = 1,
	BALLOON_INFLATED = 2
};

struct balloon {
	struct virtio_device dev;
	balloon_release_fn *release;
	void *context;
	struct pageset waiting; /* given, but the rest of their grain is not yet */
};

static void forget_waiting(struct virtio_device *dev)
{
	struct pageset *waiting = &CONTAINER_OF(dev, struct balloon, dev)->waiting;

	if (waiting->pages)
		pageset_clear(waiting);
}

static void release_run(struct virtio_device *dev, struct page_run run)
{
	struct balloon *balloon = CONTAINER_OF(dev, struct balloon, dev);

	if (run.count)
		balloon->release(balloon->context, run);
}

/* Extends `run` at either end, since Linux lists pages in both orders, or else starts afresh. */
static void coalesce(struct virtio_device *dev, struct page_run *run, struct page_run more)
{
	if (more.first == run->first + run->count) {
		run->count += more.count;
	} else if (more.first + more.count == run->first) {
		*run = (struct page_run){more.first, run->count + more.count};
	} else {
		release_run(dev, *run);
		*run = more;
	}
}

/* The host frees only whole grains, and a guest gives their pages in any order. */
static bool completes_grain(struct balloon *balloon, uint64_t page, struct page_run grain)
{
	if (grain.count == 1)
		return true;
	pageset_add(&balloon->waiting, page, 1);
	if (pageset_span(&balloon->waiting, grain.first, grain.count) < grain.count)
		return false;
	pageset_remove(&balloon->waiting, grain.first, grain.count);
	return true;
}

static uint32_t inflate(struct virtio_device *dev, struct virtq_chain *chain)
{
	struct page_run run = {0};
	uint8_t frame[4];

	for (unsigned i = 0;
	     i < MAX_PAGES_PER_CHAIN && iov_take(&chain->readable, frame, sizeof(frame)); i++) {
		struct gpa address = {(uint64_t)load_le32(frame) << VIRTIO_BALLOON_PFN_SHIFT};
		const void *host = ram_at(dev->env.ram, address, PAGE_BYTES);

		if (!host)
			continue;

		uint64_t page = ram_page_of(dev->env.ram, host);
		struct page_run grain = ram_widen(dev->env.ram, (struct page_run){page, 1});

		if (completes_grain(CONTAINER_OF(dev, struct balloon, dev), page, grain))
			coalesce(dev, &run, grain);
	}
	release_run(dev, run);
	return 0;
}

/* Released pages stay mapped, so the guest gets them back by touching them. */
static uint32_t deflate(struct virtio_device *dev, struct virtq_chain *chain)
{
	(void)chain;
	forget_waiting(dev);
	return 0;
}

static uint32_t report(struct virtio_device *dev, struct virtq_chain *chain)
{
	struct page_run run = {0};

	for (unsigned i = 0; i < chain->writable.count; i++) {
		const struct iovec *block = &chain->writable.iov[i];
		const uint8_t *start = block->iov_base;
		uint64_t first = ram_page_of(dev->env.ram, start + PAGE_BYTES - 1);
		uint64_t end = ram_page_of(dev->env.ram, start + block->iov_len);

		if (first < end)
			coalesce(dev, &run, (struct page_run){first, end - first});
	}
	release_run(dev, run);
	return 0;
}

static void serve(struct virtio_device *dev)
{
	virtio_serve_each(dev, INFLATE_QUEUE, CHAINS_PER_TURN, inflate);
	virtio_serve_each(dev, DEFLATE_QUEUE, QUEUE_SIZE, deflate);
	virtio_serve_each(dev, REPORTING_QUEUE, CHAINS_PER_TURN, report);
}

static void reset(struct virtio_device *dev)
{
	store_le32(dev->config + CONFIG_INFLATED, 0);
	forget_waiting(dev);
}

static void fini(struct virtio_device *dev)
{
	pageset_fini(&CONTAINER_OF(dev, struct balloon, dev)->waiting);
}

static void write_config(struct virtio_device *dev, const struct bus_access *access)
{
	if (access->offset == CONFIG_INFLATED && access->width == 4)
		store_le32(dev->config + CONFIG_INFLATED, (uint32_t)access->value);
}

static void save(const struct virtio_device *dev, struct buf *out)
{
	put_u64(out, BALLOON_TARGET, load_le32(dev->config + CONFIG_TARGET));
	put_u64(out, BALLOON_INFLATED, virtio_balloon_inflated(dev));
}

static int load(struct virtio_device *dev, struct fields *in, struct err *err)
{
	uint32_t target = get_u64_max(in, BALLOON_TARGET, UINT32_MAX);
	uint32_t inflated = get_u64_max(in, BALLOON_INFLATED, UINT32_MAX);

	if (in->bad)
		return err_set(err, EINVAL, "its state is damaged");
	store_le32(dev->config + CONFIG_TARGET, target);
	store_le32(dev->config + CONFIG_INFLATED, inflated);
	forget_waiting(dev);
	return 0;
}

static const struct virtio_ops balloon_ops = {
	.name = "balloon",
	.id = VIRTIO_ID_BALLOON,
	.queue_count = QUEUE_COUNT,
	.max_queue_size = QUEUE_SIZE,
	.serve = serve,
	.reset = reset,
	.write_config = write_config,
	.save = save,
	.load = load,
	.fini = fini,
};

int virtio_balloon_create(struct virtio_device **out, const struct virtio_env *env,
			  balloon_release_fn *release, void *context, struct err *err)
{
	int rc = virtio_create(out, sizeof(struct balloon), &balloon_ops, env,
			       VIRTIO_FEATURE(VIRTIO_BALLOON_F_REPORTING), err);

	if (rc)
		return rc;

	struct balloon *balloon = CONTAINER_OF(*out, struct balloon, dev);

	balloon->release = release;
	balloon->context = context;
	if (env->ram->grain > 1 &&
	    (rc = pageset_init(&balloon->waiting, env->ram->size / PAGE_BYTES))) {
		virtio_destroy(*out);
		*out = NULL;
		return err_sys(err, rc, "cannot create the balloon");
	}
	return 0;
}

void virtio_balloon_set_target(struct virtio_device *dev, uint32_t pages)
{
	if (pages == load_le32(dev->config + CONFIG_TARGET))
		return;
	store_le32(dev->config + CONFIG_TARGET, pages);
	virtio_config_changed(dev);
}

uint32_t virtio_balloon_inflated(const struct virtio_device *dev)
{
	return load_le32(dev->config + CONFIG_INFLATED);
}
