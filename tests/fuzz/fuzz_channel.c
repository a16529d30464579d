/* What a gateway says to its keeper, while a command runs or the settings change. */
#include "tests/fuzz/keeper_rig.h"
#include "vmm/net/event.h"
#include "vmm/protocol/control.h"
#include "vmm/protocol/network.h"

void fuzz_one(struct slice input)
{
	keeper_rig_run(input);
}

static void put_events(struct buf *seed)
{
	const struct endpoint to = {address_of("203.0.113.5"), 443};
	struct net_event events[] = {
		{.kind = NET_CONNECTION, .verdict = NET_DENIED, .reason = "no rule allows it"},
		{.kind = NET_LOOKUP,
		 .name = {"example.com"},
		 .record_type = DNS_A,
		 .address_count = 1,
		 .addresses = {to.address},
		 .pinned_until_ns = INT64_MAX},
		{.kind = NET_DROPPED, .count = 3},
	};

	net_event_suggest(&events[0], "example.com", PROTOCOL_TCP, &to);
	for (size_t i = 0; i < ARRAY_LEN(events); i++)
		IN_FIELD (seed, GATEWAY_EVENT)
			net_event_encode(&events[i], seed);
}

static void put_answer(struct buf *seed, uint16_t type)
{
	IN_FIELD (seed, GATEWAY_SENDS) {
		IN_FIELD (seed, type) {
			put_u64(seed, ERROR_CODE, EINVAL);
			put_str(seed, ERROR_MESSAGE, "no");
		}
		put_events(seed);
	}
}

static void put_change(struct buf *seed)
{
	IN_FIELD (seed, CLIENT_PASSES) {
		IN_FIELD (seed, CONTROL_NETWORK) {
			put_u64(seed, CONTROL_DROPPED, SETTINGS_OF_GATEWAY);
			IN_FIELD (seed, CONTROL_SETTINGS) {
				put_str(seed, SETTING_ALLOW, "example.com");
				IN_FIELD (seed, SETTING_SECRET) {
					put_str(seed, SECRET_NAME, "KEY");
					put_str(seed, SECRET_HOST, "example.com");
					put_str(seed, SECRET_FILE, "/key");
				}
			}
			IN_FIELD (seed, CONTROL_GRANTS) {
				IN_FIELD (seed, GRANT_SECRET) {
					put_str(seed, SECRET_NAME, "KEY");
					put_str(seed, SECRET_VALUE, "value");
				}
				put_str(seed, GRANT_CERTIFICATE, "certificate");
				put_str(seed, GRANT_KEY, "key");
			}
		}
	}
}

static void seed_command(void)
{
	struct buf seed = {0};

	put_bytes(&seed, GATEWAY_STARTS, "", 0);
	IN_FIELD (&seed, CLIENT_SENDS)
		IN_FIELD (&seed, AGENT_EXEC)
			put_str(&seed, TAG_ARG, "true");
	put_answer(&seed, FRAME_OK);
	IN_FIELD (&seed, GUEST_SENDS)
		IN_FIELD (&seed, AGENT_EXIT)
			IN_FIELD (&seed, TAG_DENIED)
				put_str(&seed, DENIED_HOST, "\033forged");
	put_bytes(&seed, GATEWAY_ENDS, "", 0);
	seed_add(&seed);
}

void fuzz_seeds(void)
{
	static const uint16_t answers[] = {FRAME_OK, FRAME_ERROR, GATEWAY_FAILED};
	struct buf seed = {0};

	for (size_t i = 0; i < ARRAY_LEN(answers); i++) {
		put_change(&seed);
		put_answer(&seed, answers[i]);
		seed_add(&seed);
	}
	seed_command();
}
