/* The keeper between a client and an agent, either of which may say anything. */
#include "tests/fuzz/keeper_rig.h"

void fuzz_one(struct slice input)
{
	keeper_rig_run(input);
}

static void seed_exchange(uint16_t request, uint16_t record, uint16_t last)
{
	struct buf seed = {0};

	IN_FIELD (&seed, CLIENT_SENDS) {
		size_t begun = put_begin(&seed, request);

		put_str(&seed, TAG_ARG, "true");
		put_str(&seed, TAG_ENV, "A=b");
		put_str(&seed, TAG_USER, "user");
		put_str(&seed, TAG_PATH, "/file");
		put_end(&seed, begun);
		put_str(&seed, AGENT_STDIN, "in");
		put_str(&seed, AGENT_DATA, "data");
	}
	put_u64(&seed, CLIENT_SHUTS, 1);
	IN_FIELD (&seed, GUEST_SENDS) {
		size_t begun = put_begin(&seed, record);

		put_u64(&seed, TAG_COMMAND, 1);
		put_u64(&seed, TAG_PID, 2);
		put_end(&seed, begun);
		put_bytes(&seed, AGENT_STDOUT, (uint8_t[1500]){0}, 1500);
	}
	put_bytes(&seed, BOTH_READ, "", 0);
	IN_FIELD (&seed, GUEST_SENDS) {
		size_t begun = put_begin(&seed, last);

		for (uint16_t tag = TAG_OUTCOME; tag <= TAG_PEAK_BYTES; tag++)
			put_u64(&seed, tag, 1);
		put_u64(&seed, TAG_OOM_KILLS, 1);
		put_end(&seed, begun);
	}
	put_u64(&seed, GUEST_SHUTS, 3);
	seed_add(&seed);
}

void fuzz_seeds(void)
{
	seed_exchange(AGENT_EXEC, AGENT_STARTED, AGENT_EXIT);
	seed_exchange(AGENT_GET_TREE, AGENT_ENTRY, FRAME_OK);
	seed_exchange(AGENT_WRITE, AGENT_ENTRY, FRAME_ERROR);
}
