#include "devices/rng.h"
#include "tests/unit/virtio_driver.h"

#define DATA RIG_HIGH_START

static struct rig rig;
static struct rig_fixture fixture = {&rig, virtio_rng_create};

static bool is_zero(uint64_t address, uint64_t len)
{
	const uint8_t *bytes = guest_bytes(&rig, address, len);

	return !bytes[0] && !memcmp(bytes, bytes + 1, len - 1);
}

static void only_writable_buffers_are_filled(void **state)
{
	const struct buffer chain[] = {
		{DATA, 32, false}, {DATA + 32, 32, true}, {DATA + 2 * PAGE_BYTES - 16, 32, true}};

	(void)state;
	assert_int_equal(ring_exchange(&rig, 0, chain, 1), 0);
	assert_int_equal(ring_exchange(&rig, 0, chain, 3), 64);
	assert_true(is_zero(chain[0].address, 32));
	assert_false(is_zero(chain[1].address, 32));
	assert_false(is_zero(chain[2].address + 16, 16));
}

static void a_large_request_is_capped(void **state)
{
	(void)state;
	assert_int_equal(ring_exchange(&rig, 0, &(struct buffer){DATA, MIB, true}, 1),
			 RNG_MAX_REQUEST_BYTES);
	assert_true(is_zero(DATA + RNG_MAX_REQUEST_BYTES, MIB - RNG_MAX_REQUEST_BYTES));
}

static void each_restore_gets_other_bytes(void **state)
{
	struct checkpoint saved;
	uint8_t bytes[2][32];

	(void)state;
	ring_add(&rig, 0, &(struct buffer){DATA, 32, true}, 1);
	rig_save(&rig, &saved);
	for (int i = 0; i < 2; i++) {
		rig_load(&rig, &saved);
		virtio_resume(rig.dev);
		memcpy(bytes[i], guest_bytes(&rig, DATA, 32), 32);
	}
	assert_memory_not_equal(bytes[0], bytes[1], 32);
	checkpoint_free(&saved);
}

#define TEST(name) RIG_TEST(name, &fixture)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(only_writable_buffers_are_filled),
		TEST(a_large_request_is_capped),
		TEST(each_restore_gets_other_bytes),
	};

	return run_on_backends(tests, ARRAY_LEN(tests));
}
