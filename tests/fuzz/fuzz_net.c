#include <linux/virtio_mmio.h>

#include "devices/net.h"
#include "tests/fuzz/guest.h"

static int create(struct virtio_device **out, const struct virtio_env *env, struct err *err)
{
	return virtio_net_create(out, env, (uint8_t[NET_MAC_BYTES]){2, 0, 0, 0, 0, 1}, NULL, err);
}

void fuzz_one(struct slice input)
{
	guest_run(&(struct fuzzed_device){create, NULL}, input);
}

void fuzz_seeds(void)
{
	struct buf script = {0};

	put_start(&script);
	put_mmio(&script, VIRTIO_MMIO_CONFIG, false, 0);
	put_chain(&script, 0, "", 0, 0, 1526);
	put_chain(&script, 1, (uint8_t[26]){0}, 26, 46, 0);
	put_run(&script);
	guest_seed(&script);
}
