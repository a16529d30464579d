#include "vmm/client/checkpoint.h"

#include <unistd.h>

#include "vmm/base/fd.h"
#include "vmm/base/text.h"
#include "vmm/client/net_launch.h"
#include "vmm/client/start.h"
#include "vmm/client/warm.h"

/* More at once would only make each of them later. */
#define MAX_OVERLAPPING_STARTS 32

int checkpoint_take(struct sandbox *sandbox, const char *name, enum control_hold hold,
		    struct checkpoint *checkpoint, struct err *err)
{
	SCOPED_FD connection = sandbox_dial(sandbox, err);
	SCOPED_BUF request = {0};
	SCOPED_BUF storage = {0};
	struct fields reply;

	*checkpoint = (struct checkpoint){.hold = -1};
	put_str(&request, CONTROL_NAME, name);
	put_u64(&request, CONTROL_HOLD, hold);

	int rc = connection < 0 ? connection
				: control_call(connection, CONTROL_SNAPSHOT, &request, &storage,
					       &reply, err);

	if (rc)
		return rc;
	checkpoint->id = get_u64(&reply, CONTROL_SNAPSHOT_ID);
	checkpoint->sealed_bytes = get_u64(&reply, CONTROL_SEALED_BYTES);
	if (hold)
		checkpoint->hold = fd_take(&connection);
	return 0;
}

static int call_and_close(int connection, uint16_t type, const char *name, struct err *err)
{
	SCOPED_FD owned = connection;
	SCOPED_BUF request = {0};
	SCOPED_BUF storage = {0};
	struct fields reply;

	put_str(&request, CONTROL_NAME, name);
	return owned < 0 ? owned : control_call(owned, type, &request, &storage, &reply, err);
}

int checkpoint_release(struct checkpoint *checkpoint, struct err *err)
{
	return call_and_close(fd_take(&checkpoint->hold), FRAME_OK, NULL, err);
}

int checkpoint_undo(struct checkpoint *checkpoint, struct err *err)
{
	return call_and_close(fd_take(&checkpoint->hold), CONTROL_ROLLBACK, NULL, err);
}

int checkpoint_revisit(struct checkpoint *checkpoint, struct err *err)
{
	SCOPED_BUF request = {0};
	SCOPED_BUF storage = {0};
	struct fields reply;

	put_u64(&request, CONTROL_HOLD, HOLD_KEEP);
	return control_call(checkpoint->hold, CONTROL_ROLLBACK, &request, &storage, &reply, err);
}

int sandbox_rollback(struct sandbox *sandbox, const char *name, struct err *err)
{
	return call_and_close(sandbox_dial(sandbox, err), CONTROL_ROLLBACK, name, err);
}

/* What each child of a fork starts from. */
struct heritage {
	const struct sandbox_record *record;
	struct launch_network *network;
	uint64_t source;
	bool ends_with_client;
};

int checkpoint_rehearse(struct sandbox *sandbox, struct slice config, struct err *err)
{
	struct dialer dialer = sandbox_dialer(sandbox);
	int rc = 0;

	for (int run = 0; !rc && run <= REHEARSALS; run++) {
		rc = call_and_close(sandbox_dial(sandbox, err), CONTROL_REHEARSE, NULL, err);
		if (!rc && run < REHEARSALS)
			rc = warm_rehearse(&dialer, config, err);
	}
	return rc;
}

static int begin_child(struct sandbox *parent, const struct heritage *heritage,
		       struct sandbox *child, struct err *err)
{
	const struct sandbox_record *inherited = heritage->record;
	struct launch launch = launch_new(parent->client);

	text_copy(launch.record.from, sizeof(launch.record.from),
		  inherited->name[0] ? inherited->name : inherited->id);
	launch.record.expires_ns = inherited->expires_ns;
	launch.record.idle_pause_ms = inherited->idle_pause_ms;
	launch.record.policy = inherited->policy;
	launch.network = heritage->network->settings.len ? heritage->network : NULL;
	launch.ends_with_client = heritage->ends_with_client;
	launch.source = store_id_path("manifests", heritage->source, "");
	return launch_begin(parent->client, &launch, child, err);
}

static void start_children(struct sandbox *parent, const struct heritage *heritage, size_t count,
			   fork_report_fn *report, void *context)
{
	struct sandbox starting[MAX_OVERLAPPING_STARTS];
	size_t window = count == 1
				? 1
				: min_u64(2 * max_u64((uint64_t)sysconf(_SC_NPROCESSORS_ONLN), 1),
					  MAX_OVERLAPPING_STARTS);
	size_t begun = 0, finished = 0;
	struct err err;

	while (count || finished < begun) {
		if (count && begun - finished < window) {
			count--;
			if (begin_child(parent, heritage, &starting[begun % window], &err))
				report(context, NULL, &err);
			else
				begun++;
			continue;
		}

		// NOLINTNEXTLINE(clang-analyzer-core.DivideZero): the window is at least 1
		struct sandbox *child = &starting[finished++ % window];
		int rc = launch_finish(child, &err);

		report(context, rc ? NULL : child, rc ? &err : NULL);
		sandbox_close(child);
	}
}

int sandbox_fork(struct sandbox *parent, const struct fork_options *options, fork_report_fn *report,
		 void *context, struct err *err)
{
	const struct store *store = &parent->client->store;
	/* It keeps the checkpoint from collection until every child stands on it. */
	SCOPED_FD lock = store_lock_shared(store, err);
	SCOPED_NET_LAUNCH(network);
	struct sandbox_info info;
	int rc = lock < 0 ? lock : sandbox_describe(parent, &info, err);

	if (rc || (rc = net_launch_fork(store, &info.record, &network, err)))
		return rc;

	struct checkpoint checkpoint = {
		.id = store_reference_id(store, sandbox_file(parent->id, SANDBOX_PAUSED).text)};

	if (!checkpoint.id && (rc = checkpoint_take(parent, NULL, HOLD_NONE, &checkpoint, err)))
		return rc;
	if (network.settings.len)
		net_launch_add_pins(store, parent->id, &network);
	if (options->ttl_ms)
		info.record.expires_ns = clock_ns(CLOCK_REALTIME) + options->ttl_ms * NS_PER_MS;

	const struct heritage heritage = {&info.record, &network, checkpoint.id,
					  options->ends_with_client};

	start_children(parent, &heritage, options->count, report, context);
	return 0;
}
