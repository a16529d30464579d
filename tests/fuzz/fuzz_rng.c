#include "devices/rng.h"
#include "tests/fuzz/guest.h"

void fuzz_one(struct slice input)
{
	guest_run(&(struct fuzzed_device){virtio_rng_create, NULL}, input);
}

void fuzz_seeds(void)
{
	struct buf script = {0};

	put_start(&script);
	put_chain(&script, 0, "", 0, 0, 64);
	put_chain(&script, 0, "x", 1, 0, 2 * RNG_MAX_REQUEST_BYTES);
	put_run(&script);
	guest_seed(&script);
}
