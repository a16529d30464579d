/* A guest's first bytes on a connection, as TLS. */
#include "tests/fuzz/fuzz.h"
#include "tests/unit/inspect_rig.h"

static void run(struct rig *rig, struct slice bytes, size_t step)
{
	rig_open(rig, 443);
	rig->step = step;
	rig_send(rig, &rig->guest, bytes);
	check(rig->admitted || !rig->server.heard.len);
	check(!memmem(rig->guest.heard.data, rig->guest.heard.len, KEY_VALUE, strlen(KEY_VALUE)));
	if (rig->result == INSPECT_UNNAMED)
		rig_release(rig);
	if (inspect_state(rig->inspector).guest_is_raw)
		check(rig->server.heard.len == bytes.len &&
		      !memcmp(rig->server.heard.data, bytes.data, bytes.len));
}

enum {
	STEP = 1,
	BYTES
};

void fuzz_one(struct slice input)
{
	struct fields in = fields_of(input);
	struct slice bytes = get_bytes(&in, BYTES);
	struct rig whole, split;

	if (!bytes.len || bytes.data[0] != SSL3_RT_HANDSHAKE)
		return;
	run(&whole, bytes, SIZE_MAX);
	run(&split, bytes, max_u64(get_u64_or(&in, STEP, 1), 1));
	check(whole.admitted == split.admitted && whole.denied == split.denied);
	rig_close(&whole);
	rig_close(&split);
}

void fuzz_seeds(void)
{
	static const char *const names[] = {PLAIN_SITE, SECRET_SITE, "denied.test", NULL};
	struct buf seed = {0};

	for (size_t i = 0; i < 2 * ARRAY_LEN(names); i++) {
		put_u64(&seed, STEP, i + 1);
		IN_FIELD (&seed, BYTES)
			rig_hello(&seed, names[i / 2], 32, i % 2 ? 100 : 16384);
		seed_add(&seed);
	}
}
