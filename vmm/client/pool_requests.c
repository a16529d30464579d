/* What a pool's manager is asked on its socket. */
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "vmm/base/fd.h"
#include "vmm/base/json.h"
#include "vmm/client/pool.h"
#include "vmm/client/pool_state.h"
#include "vmm/protocol/describe.h"
#include "vmm/protocol/pool.h"

/* All of a request but a claim, and of that what the manager needs. It comes in one piece. */
#define PEEKED_BYTES (FRAME_HEADER_BYTES + 3 * (FIELD_HEADER_BYTES + sizeof(uint64_t)))

static json_t *describe(const struct pool *pool)
{
	const struct sandbox_options *options = &pool->options;
	const struct pool_demand *demand = &pool->demand;

	return json_pack(
		"{s:s, s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:i, s:o, s:o, s:o, s:o, s:b, s:o, s:o, "
		"s:s?}",
		"from", options->from, "ready", json_count(pool->peers[PEER_READY].count), "target",
		json_count(demand->target), "min", json_count(demand->min), "max",
		json_count(demand->max), "claims", json_count(demand->claims), "misses",
		json_count(demand->misses), "error",
		json_text_or_null(pool->failures ? pool->failure.text : NULL), "manager_pid",
		getpid(), "cpus", json_count_or_null(options->cpus), "memory_bytes",
		json_count_or_null(options->memory), "disk_bytes",
		json_count_or_null(options->disk), "kernel", json_text_or_null(options->kernel),
		"read_only", options->policy.read_only, "jail",
		describe_jail(options->policy.waived), "attach",
		describe_attachments(options->attachments), "cpu_baseline",
		options->cpu_baseline ? cpu_baseline_name(options->cpu_baseline) : NULL);
}

static void send_and_drop(struct pool *pool, struct peer *client, const struct buf *frame)
{
	if (!frame->failed) /* one that has gone needs no answer */
		send(client->fd, frame->data, frame->len, MSG_NOSIGNAL | MSG_DONTWAIT);
	peer_drop(pool, client);
}

static void answer(struct pool *pool, struct peer *client)
{
	json_t *status = describe(pool);
	char *text = json_dumps(status, JSON_STYLE);
	SCOPED_BUF reply = {0};
	size_t begun = frame_begin(&reply, FRAME_OK);

	put_str(&reply, POOL_REPORT, text);
	frame_end(&reply, begun);
	send_and_drop(pool, client, &reply);
	free(text);
	json_decref(status);
}

void requests_fail_waiting(struct pool *pool, int code, const struct err *failure)
{
	SCOPED_BUF reply = {0};

	frame_put_error(&reply, code, failure->text);
	while (pool->peers[PEER_AWAITS_READY].count)
		send_and_drop(pool, pool->peers[PEER_AWAITS_READY].first, &reply);
}

void requests_answer_waiting(struct pool *pool)
{
	const struct peers *peers = pool->peers;

	while (peers[PEER_AWAITS_READY].count && peers[PEER_READY].count >= pool->demand.min)
		answer(pool, peers[PEER_AWAITS_READY].first);
	while (peers[PEER_AWAITS_EXITS].count && !peers[PEER_LEAVING].count)
		answer(pool, peers[PEER_AWAITS_EXITS].first);
}

static bool resize(struct pool *pool, struct fields *in)
{
	uint64_t max = get_u64_max(in, POOL_MAX, POOL_MOST_SANDBOXES);
	uint64_t min = get_u64_max(in, POOL_MIN, max);

	if (in->bad || pool->ending)
		return false;
	demand_resize(&pool->demand, min, max);
	pool->retry_due = 0;
	return true;
}

static void serve(struct pool *pool, struct peer *client, uint16_t type, struct fields *in)
{
	if (type == POOL_STATUS) {
		stock_check_source(pool);
		answer(pool, client);
		return;
	}
	if (type == POOL_RESIZE ? !resize(pool, in) : type != POOL_REFRESH && type != POOL_END) {
		peer_drop(pool, client);
		return;
	}
	pool->ending |= type == POOL_END;
	pool->check_due = 0;
	peer_move(pool, client, type == POOL_RESIZE ? PEER_AWAITS_READY : PEER_AWAITS_EXITS);
	peer_watch(pool, client);
}

void requests_hear_client(struct pool *pool, struct peer *client)
{
	uint8_t bytes[PEEKED_BYTES];
	ssize_t len = recv(client->fd, bytes, sizeof(bytes), MSG_PEEK);

	if (len < 0 && errno == EAGAIN) {
		peer_watch(pool, client);
		return;
	}
	if (len < FRAME_HEADER_BYTES || client->state != PEER_NEW) {
		peer_drop(pool, client);
		return;
	}

	uint16_t type = load_le16(bytes + 4);
	struct fields in = fields_of(
		(struct slice){bytes + FRAME_HEADER_BYTES, (size_t)len - FRAME_HEADER_BYTES});

	if (type != POOL_CLAIM) {
		recv(client->fd, bytes, sizeof(bytes), 0);
		serve(pool, client, type, &in);
		return;
	}
	if (!pool->ending && get_u64(&in, POOL_PROGRAM) == pool_program_stamp())
		stock_hand_over(pool, client->fd, get_u64(&in, POOL_SOURCE),
				get_u64(&in, POOL_NEEDS_CGROUP));
	peer_drop(pool, client);
}
