/* A client takes a pooled sandbox: it gets what a start would have given it, and then wakes up. */
#include <unistd.h>

#include "vmm/base/deadline.h"
#include "vmm/base/fd.h"
#include "vmm/keeper/state.h"
#include "vmm/protocol/pool.h"

#define CLAIM_MS 60000

struct claim {
	struct buf storage; /* it may hold secrets */
	struct fields in;
	struct frame_fds fds;
};

static int receive(int socket, uint16_t type, struct claim *claim, struct err *err)
{
	struct frame frame;
	int rc = frame_receive_fds(socket, &claim->storage, POOL_MAX_PAYLOAD, &frame, &claim->fds,
				   deadline_after_ms(CLAIM_MS));

	if (rc || frame.type != type)
		return err_sys(err, rc ? rc : EPROTO, "nobody waits for the sandbox any more");
	claim->in = fields_of(frame.payload);
	return 0;
}

/* For a frame that brings one descriptor and nothing else. Returns that. */
static int receive_descriptor(int socket, uint16_t type, struct err *err)
{
	struct claim message;

	message.storage = (struct buf){0};

	int rc = receive(socket, type, &message, err);
	int fd = rc ? rc : frame_fds_take_last(&message.fds);

	buf_free(&message.storage);
	frame_fds_close(&message.fds);
	return rc || fd >= 0 ? fd : err_sys(err, EMFILE, "cannot receive a descriptor");
}

static int take_descriptor(struct claim *claim, uint16_t tag)
{
	if (!has_field(&claim->in, tag))
		return -1;

	uint64_t index = get_u64(&claim->in, tag);

	claim->in.bad |= index >= claim->fds.count;
	return claim->in.bad ? -1 : fd_take(&claim->fds.fd[index]);
}

static void copy_field(struct claim *claim, uint16_t tag, struct buf *to)
{
	struct slice rest = claim->in.all, value;

	if (field_next_tagged(&rest, tag, &value))
		buf_append(to, value.data, value.len);
	claim->in.bad |= to->failed;
}

static bool knows_every_field(struct slice rest)
{
	for (struct field field; field_next(&rest, &field);)
		if ((field.tag < POOL_SOURCE || field.tag > POOL_FD_TAP) &&
		    field.tag != POOL_LOADS_FILES)
			return false;
	return true;
}

static int take_record(struct keeper *keeper, struct claim *claim, struct err *err)
{
	struct sandbox_record *record = keeper->record;
	const uint64_t cpus = record->cpus, memory = record->memory, disk = record->disk;
	const unsigned waived = record->policy.waived;
	const bool read_only = record->policy.read_only;
	int rc = sandbox_record_decode(record, get_bytes(&claim->in, POOL_RECORD), err);

	if (rc)
		return rc;
	if (get_u64(&claim->in, POOL_SOURCE) != keeper->chain.head.id ||
	    !knows_every_field(claim->in.all) || (record->cpus && record->cpus != cpus) ||
	    (record->memory && record->memory != memory) ||
	    (record->disk && record->disk != disk) || record->policy.waived != waived ||
	    record->policy.read_only != read_only)
		return err_set(err, EINVAL, "the pool's sandboxes are of another kind");
	record->cpus = cpus;
	record->memory = memory;
	record->disk = disk;
	return 0;
}

/* A gateway is told its sandbox's id when it is forked. */
static int ask_for_gateway(struct keeper *keeper, struct err *err)
{
	SCOPED_BUF fields = {0};

	put_str(&fields, POOL_ID, keeper->record->id);
	/* If the client has gone, the next call says so. */
	ignore_failure(frame_send(keeper->starter, POOL_GATEWAY, buf_slice(&fields), 0));
	return receive_descriptor(keeper->starter, POOL_GATEWAY, err);
}

static int take_network(struct keeper *keeper, struct claim *claim, struct err *err)
{
	struct launch_network *network = &keeper->standby.network;
	SCOPED_BUF fields = {0};

	*network =
		(struct launch_network){.gateway = -1, .tap = take_descriptor(claim, POOL_FD_TAP)};
	copy_field(claim, POOL_SETTINGS, &network->settings);
	copy_field(claim, POOL_GRANTS, &network->grants);
	if (has_field(&claim->in, POOL_WANTS_GATEWAY) &&
	    (network->gateway = ask_for_gateway(keeper, err)) < 0)
		return network->gateway;
	keeper->launch->network = network;
	network_adopt(keeper);
	network_put_for_monitor(keeper, &fields);

	int rc = network_store(keeper, err);

	return rc ? rc : keeper_send(keeper, MONITOR_PLUG, &fields, NULL, err);
}

static int take_limits(struct keeper *keeper, struct err *err)
{
	const struct policy *policy = &keeper->record->policy;
	SCOPED_FD cpu_limit = fd_take(&keeper->standby.cpu_limit);
	SCOPED_BUF fields = {0};
	int rc = policy->millicpus ? cgroup_write_limit(cpu_limit, policy->millicpus) : 0;

	if (rc)
		return cgroup_explain(&keeper->limits.cgroup, rc, err);
	if (!policy->disk_rate && !policy->net_rate && !policy->memory)
		return 0;
	limits_put_for_monitor(keeper, &fields);
	return keeper_send(keeper, MONITOR_LIMITS, &fields, NULL, err);
}

static int take_claim(struct keeper *keeper, struct claim *claim, struct err *err)
{
	struct standby *standby = &keeper->standby;
	int rc = take_record(keeper, claim, err);

	keeper->owner = take_descriptor(claim, POOL_FD_OWNER);
	keeper->launch->loads_files = has_field(&claim->in, POOL_LOADS_FILES);
	copy_field(claim, POOL_FIRST_REQUEST, &standby->first_request);
	keeper->launch->first_request = buf_slice(&standby->first_request);
	if (!rc && keeper->record->policy.networked)
		rc = take_network(keeper, claim, err);
	if (!rc && claim->in.bad)
		rc = err_set(err, EINVAL, "the claim is malformed");
	if (rc || (rc = sandbox_dir_claim(keeper->store, keeper->record, err)))
		return rc;
	return take_limits(keeper, err);
}

/* From here on it is as if it had just been restored for this client. */
static int begin_life(struct keeper *keeper, struct err *err)
{
	struct phases *phases = &keeper->launch->phases;

	keeper->standby.step = STANDBY_OVER;
	keeper->standby.due = 0;
	keeper->launch->is_internal = false;
	keeper->generation = keeper->chain.head.generation;
	keeper->stage = STAGE_BOOTING;
	keeper->stage_deadline = 0;
	keeper_open_outputs(keeper);
	phase_end(phases, PHASE_STORE);
	for (int phase = PHASE_STORE + 1; phase <= PHASE_STATE; phase++)
		phases->ended_ns[phase] = phases->ended_ns[PHASE_STORE];

	/* Loading its state anew sets its clocks to go on from where the snapshot left them. */
	int rc = keeper->standby.parked ? standby_rewind(keeper, false, err) : 0;

	phase_end(phases, PHASE_STATE);
	return rc ? rc : keeper_begin_guest(keeper, err);
}

static int serve_claim(struct keeper *keeper, struct err *err)
{
	struct claim claim;
	int client = receive_descriptor(keeper->starter, POOL_HAND_OVER, err);

	if (client < 0)
		return client;
	/* The manager's channel stays open, so that it sees when the CPU is free again. */
	keeper->starter = client;
	phase_end(&keeper->launch->phases, PHASE_KEEPER);
	claim.storage = (struct buf){0};

	int rc = receive(client, POOL_CLAIM, &claim, err);

	if (!rc)
		rc = take_claim(keeper, &claim, err);
	frame_fds_close(&claim.fds);
	secrets_erase(&claim.storage);
	return rc ? rc : begin_life(keeper, err);
}

void claim_receive(struct keeper *keeper)
{
	struct err err;
	int rc = serve_claim(keeper, &err);

	if (rc)
		keeper_end(keeper, FATE_STOPPED, rc, &err);
}
