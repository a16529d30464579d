#include <linux/virtio_mmio.h>

#include "devices/balloon.h"
#include "tests/fuzz/guest.h"

#define STEP_TARGET STEP_DEVICE /* u32 pages */

static void release(void *context, struct page_run pages)
{
	struct ram *ram = context;

	check(pages.count && range_fits(pages.first, pages.count, ram->size / PAGE_BYTES));
	/* The guest may give away the very rings that are being served. */
	memset(ram->host + pages.first * PAGE_BYTES, 0, PAGE_BYTES);
	pageset_add(&ram->dirty, pages.first, 1);
}

static int create(struct virtio_device **out, const struct virtio_env *env, struct err *err)
{
	return virtio_balloon_create(out, env, release, env->ram, err);
}

static void take_step(struct virtio_device *dev, struct field step)
{
	virtio_balloon_set_target(dev, take(&step.value, 4));
}

void fuzz_one(struct slice input)
{
	guest_run(&(struct fuzzed_device){create, take_step}, input);
}

void fuzz_seeds(void)
{
	const uint32_t pages[] = {64, 65, 255, GUEST_HIGH_START / PAGE_BYTES + 9};
	struct buf script = {0};

	put_start(&script);
	put_u64(&script, STEP_TARGET, 4);
	put_chain(&script, 0, pages, sizeof(pages), 0, 0);
	put_chain(&script, 1, pages, sizeof(pages), 0, 0);
	put_chain(&script, 2, "", 0, 0, 4 * PAGE_BYTES);
	put_run(&script);
	put_mmio(&script, VIRTIO_MMIO_CONFIG + 4, true, 4);
	guest_seed(&script);
}
