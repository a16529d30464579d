/* The requests that a keeper answers itself. */
#include "tests/fuzz/keeper_rig.h"
#include "vmm/protocol/control.h"
#include "vmm/protocol/monitor.h"

void fuzz_one(struct slice input)
{
	keeper_rig_run(input);
}

/* With one field, unless `tag` is 0. */
static void put_request(struct buf *seed, uint16_t type, uint16_t tag, uint64_t value)
{
	IN_FIELD (seed, CLIENT_SENDS) {
		size_t begun = put_begin(seed, type);

		if (tag == CONTROL_NAME)
			put_str(seed, tag, "name");
		else if (tag)
			put_u64(seed, tag, value);
		put_end(seed, begun);
	}
}

void fuzz_seeds(void)
{
	struct buf seed = {0};

	for (uint16_t type = CONTROL_STATUS; type <= CONTROL_STATS; type++) {
		IN_FIELD (&seed, MONITOR_REPLIES)
			put_u64(&seed, MONITOR_BALLOON_PAGES, 1);
		put_request(&seed, type, type == CONTROL_ROLLBACK ? CONTROL_NAME : 0, 0);
		seed_add(&seed);
	}
	for (uint16_t tag = CONTROL_MILLICPUS; tag <= CONTROL_IDLE_PAUSE_MS; tag++) {
		put_request(&seed, CONTROL_UPDATE, tag, tag == CONTROL_MEMORY ? 128 * MIB : 100000);
		seed_add(&seed);
	}
	put_request(&seed, CONTROL_SNAPSHOT, CONTROL_HOLD, HOLD_UNDO);
	put_request(&seed, FRAME_OK, 0, 0);
	seed_add(&seed);
	put_request(&seed, CONTROL_SNAPSHOT, CONTROL_HOLD, HOLD_KEEP);
	put_bytes(&seed, HOST_FAILS, "", 0);
	put_request(&seed, CONTROL_ROLLBACK, 0, 0);
	seed_add(&seed);
	put_request(&seed, CONTROL_DIAL, CONTROL_PORT, 80);
	IN_FIELD (&seed, GUEST_SENDS) {
		put_bytes(&seed, FRAME_OK, "", 0);
		put_str(&seed, UNFRAMED, "hi");
	}
	seed_add(&seed);
	IN_FIELD (&seed, CLIENT_PASSES) {
		IN_FIELD (&seed, CONTROL_PUBLISH) {
			put_u64(&seed, CONTROL_HOST_PORT, 8080);
			put_u64(&seed, CONTROL_PORT, 80);
		}
	}
	seed_add(&seed);
	put_request(&seed, CONTROL_UNPUBLISH, CONTROL_HOST_PORT, 8080);
	seed_add(&seed);
	put_request(&seed, CONTROL_CONNECT, CONTROL_PORT, 80);
	IN_FIELD (&seed, GUEST_SENDS)
		put_bytes(&seed, UNFRAMED, (uint8_t[]){MONITOR_ACCEPTED, 'h', 'i'}, 3);
	put_request(&seed, UNFRAMED, CONTROL_NAME, 0);
	put_u64(&seed, CLIENT_SHUTS, 1);
	put_bytes(&seed, BOTH_READ, "", 0);
	put_u64(&seed, GUEST_SHUTS, 3);
	seed_add(&seed);
}
