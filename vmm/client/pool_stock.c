/* Keeping a pool's sandboxes: starting them, giving them out and sending them away. */
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "vmm/base/fd.h"
#include "vmm/client/pool_state.h"
#include "vmm/protocol/pool.h"

#define CHECK_EVERY_NS (5 * NS_PER_S)
/* How long a refill leaves the CPU to a claimer whose sandbox has not ended. */
#define CLAIMERS_TURN_NS (250 * NS_PER_MS)
#define FIRST_RETRY_NS (250 * NS_PER_MS)
#define LAST_RETRY_NS (60 * NS_PER_S)
#define MOST_AT_ONCE 8
#define MESSAGE_NS NS_PER_S

/* Its channel closes once it has cleared up. */
static void dismiss(struct pool *pool, struct peer *child)
{
	shutdown(child->fd, SHUT_WR);
	peer_move(pool, child, PEER_LEAVING);
}

static void dismiss_beyond(struct pool *pool, uint64_t kept)
{
	const struct peers *starting = &pool->peers[PEER_STARTING],
			   *ready = &pool->peers[PEER_READY];

	while (starting->count + ready->count > kept)
		dismiss(pool, starting->count ? starting->first : ready->first);
}

static void note_failure(struct pool *pool, int code, const struct err *failure)
{
	pool->failure = *failure;
	pool->needs_trial = true;
	pool->retry_due = monotonic_ns() +
			  min_u64(FIRST_RETRY_NS << min_u64(pool->failures++, 16), LAST_RETRY_NS);
	requests_fail_waiting(pool, code, failure);
}

void stock_check_source(struct pool *pool)
{
	struct launch launch;
	uint64_t source = 0;
	struct err err;
	int rc = launch_for_pool(pool->client, &pool->options, &launch, &source, &err);

	pool->check_due = monotonic_ns() + CHECK_EVERY_NS;
	if (source != pool->source) {
		dismiss_beyond(pool, 0);
		pool->source = source;
		pool->failures = 0;
		pool->retry_due = 0;
		pool->needs_trial = false;
	}
	if (rc && !pool->failures)
		note_failure(pool, rc, &err);
}

static int run_trial(struct pool *pool, int channel)
{
	const int keep[] = {pool->client->store.dir, channel};
	struct sandbox_options options = pool->options;
	SCOPED_BUF reply = {0};
	struct sandbox sandbox;
	struct err err;

	prctl(PR_SET_PDEATHSIG, SIGKILL);
	signal(SIGCHLD, SIG_DFL);
	fd_close_others(keep, ARRAY_LEN(keep));
	options.is_internal = options.ends_with_client = true;

	int rc = sandbox_start(pool->client, &options, &sandbox, &err);

	if (rc || (rc = sandbox_remove(&sandbox, &err)))
		frame_put_error(&reply, rc, err.text);
	else
		frame_put(&reply, FRAME_OK, slice_of_str(""));
	return fd_write_all(channel, reply.data, reply.len) ? EXIT_VMM_FAILED : 0;
}

/* These two return the channel to the child. */
static int fork_trial(struct pool *pool, struct err *err)
{
	int pair[2];

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair))
		return err_sys(err, errno, "cannot start a sandbox");

	SCOPED_FD channel = pair[0];
	SCOPED_FD far_end = pair[1];
	pid_t child = fork();

	if (!child)
		_exit(run_trial(pool, far_end));
	return child < 0 ? err_sys(err, errno, "cannot start a sandbox") : fd_take(&channel);
}

static int fork_member(struct pool *pool, struct err *err)
{
	struct sandbox sandbox;
	struct launch launch;
	uint64_t source;
	int rc = launch_for_pool(pool->client, &pool->options, &launch, &source, err);

	/* If FROM has changed this instant, the next check finds that. */
	launch.source = store_id_path("manifests", pool->source, "");
	if (rc || (rc = launch_begin(pool->client, &launch, &sandbox, err)))
		return rc;
	return sandbox.connection;
}

static void start_child(struct pool *pool)
{
	struct err err;

	stock_check_source(pool);
	if (monotonic_ns() < pool->retry_due)
		return;

	bool is_trial = pool->needs_trial || !pool->source;
	int channel = is_trial ? fork_trial(pool, &err) : fork_member(pool, &err);
	struct peer *child =
		channel < 0 ? NULL : peer_add(pool, channel, is_trial ? PEER_TRIAL : PEER_STARTING);

	if (child)
		peer_watch(pool, child);
	else
		note_failure(pool,
			     channel < 0 ? channel
					 : err_sys(&err, ENOMEM, "cannot start a sandbox"),
			     &err);
}

static bool may_start(const struct pool *pool, uint64_t now)
{
	const struct peers *peers = pool->peers;
	uint64_t starting = peers[PEER_STARTING].count;

	if (starting + peers[PEER_READY].count >= pool->demand.target || peers[PEER_TRIAL].count ||
	    now < pool->retry_due ||
	    (peers[PEER_CLAIMED].count && now >= pool->demand.pressed_until))
		return false;
	/* A start waits as much as it works. */
	return !starting ||
	       (!pool->failures &&
		starting < min_u64(2 * (uint64_t)sysconf(_SC_NPROCESSORS_ONLN), MOST_AT_ONCE));
}

static uint64_t earlier(uint64_t next, uint64_t due, uint64_t now)
{
	return due > now && due < next ? due : next;
}

uint64_t stock_adjust(struct pool *pool)
{
	const struct peers *claimed = &pool->peers[PEER_CLAIMED];
	uint64_t now = monotonic_ns();

	if (pool->ending) {
		dismiss_beyond(pool, 0);
		return 0;
	}
	if (now >= pool->check_due) {
		stock_check_source(pool);
		sandbox_dir_sweep_if_few(&pool->client->store); /* in place of its claimers */
	}
	while (claimed->count && now >= claimed->first->since_ns + CLAIMERS_TURN_NS)
		peer_drop(pool, claimed->first);
	demand_shrink_if_due(&pool->demand, now);
	dismiss_beyond(pool, pool->demand.target);
	if (may_start(pool, now)) {
		start_child(pool);
		return now; /* claims come first */
	}

	uint64_t next = earlier(pool->check_due, pool->retry_due, now);

	next = earlier(next, pool->demand.shrink_due, now);
	return earlier(next, claimed->count ? claimed->first->since_ns + CLAIMERS_TURN_NS : 0, now);
}

void stock_hear_child(struct pool *pool, struct peer *child)
{
	enum peer_state state = child->state;
	SCOPED_BUF storage = {0};
	struct frame frame;
	struct err err;
	int rc = frame_receive(child->fd, &storage, CONTROL_MAX_PAYLOAD, &frame,
			       monotonic_ns() + MESSAGE_NS);

	if (state == PEER_LEAVING || state == PEER_CLAIMED) {
		if (rc)
			peer_drop(pool, child);
	} else if (rc || frame.type != FRAME_OK) {
		rc = rc ? err_set(&err, rc, "the sandbox's keeper died")
			: frame_error(&frame, &err);
		dismiss(pool, child);
		/* Several that fail together count once. */
		if (monotonic_ns() >= pool->retry_due)
			note_failure(pool, rc, &err);
	} else if (state == PEER_TRIAL) {
		dismiss(pool, child);
		pool->needs_trial = false;
		stock_check_source(pool);
	} else {
		struct fields in = fields_of(frame.payload);

		child->has_cgroup = get_u64(&in, POOL_HAS_CGROUP);
		pool->failures = 0;
		peer_move(pool, child, PEER_READY);
	}
}

void stock_hand_over(struct pool *pool, int connection, uint64_t source, bool needs_cgroup)
{
	const struct peers *ready = &pool->peers[PEER_READY];
	struct frame_fds fds;

	fds.count = 1;
	fds.fd[0] = connection;
	if (source != pool->source)
		stock_check_source(pool);
	while (source == pool->source && ready->count) {
		struct peer *child = ready->first;

		if (needs_cgroup && !child->has_cgroup)
			break;
		if (frame_send_fds(child->fd, POOL_HAND_OVER, slice_of_str(""), &fds, 0)) {
			dismiss(pool, child);
			continue;
		}
		peer_move(pool, child, PEER_CLAIMED);
		demand_note_claim(&pool->demand, ready->count, monotonic_ns());
		return;
	}
	/* More of them would not have helped a claim that none of them fits. */
	if (ready->count)
		pool->demand.misses++;
	else
		demand_note_miss(&pool->demand, monotonic_ns());
}
