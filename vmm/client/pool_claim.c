#include "vmm/client/pool_claim.h"

#include <linux/sockios.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/pidfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include "vmm/base/deadline.h"
#include "vmm/base/fd.h"
#include "vmm/client/gateway.h"
#include "vmm/client/pool_dir.h"
#include "vmm/protocol/pool.h"

/* How long a claim may lie unread. A keeper that has read it has its own deadlines. */
#define UNREAD_MS 2000

static void put_descriptor(struct buf *fields, uint16_t tag, struct frame_fds *fds, int fd)
{
	if (fd >= 0) {
		put_u64(fields, tag, fds->count);
		fds->fd[fds->count++] = fd;
	}
}

static void put_network(struct buf *fields, struct frame_fds *fds,
			const struct launch_network *network)
{
	put_bytes(fields, POOL_SETTINGS, network->settings.data, network->settings.len);
	put_descriptor(fields, POOL_FD_TAP, fds, network->tap);
	if (net_settings_need_gateway(buf_slice(&network->settings)))
		put_u64(fields, POOL_WANTS_GATEWAY, 1);
	/* Last, so that no growth leaves a copy. */
	put_bytes(fields, POOL_GRANTS, network->grants.data, network->grants.len);
}

static int send_claim(int connection, const struct launch *launch)
{
	SCOPED_FD owner = launch->ends_with_client ? pidfd_open(getpid(), 0) : -1;
	struct buf fields = {0};
	struct frame_fds fds;

	fds.count = 0;
	put_u64(&fields, POOL_SOURCE, store_reference_id(launch->store, launch->source.text));
	put_u64(&fields, POOL_PROGRAM, pool_program_stamp());
	put_u64(&fields, POOL_NEEDS_CGROUP, launch->record.policy.millicpus != 0);

	size_t begun = put_begin(&fields, POOL_RECORD);

	sandbox_record_encode(&launch->record, &fields);
	put_end(&fields, begun);
	if (launch->first_request.len)
		put_bytes(&fields, POOL_FIRST_REQUEST, launch->first_request.data,
			  launch->first_request.len);
	if (launch->loads_files)
		put_u64(&fields, POOL_LOADS_FILES, 1);
	put_descriptor(&fields, POOL_FD_OWNER, &fds, owner);
	if (launch->network)
		put_network(&fields, &fds, launch->network);

	int rc = fields.failed || (launch->ends_with_client && owner < 0)
			 ? -ENOMEM
			 : frame_send_fds(connection, POOL_CLAIM, buf_slice(&fields), &fds,
					  deadline_after_ms(UNREAD_MS));

	secrets_erase(&fields);
	return rc;
}

/*
 * Giving up shuts the connection first. A keeper that cannot answer runs nothing, and an answer
 * that came just before is still read, so a command never runs twice.
 */
static int await_answer(int connection, struct buf *storage, struct frame *frame)
{
	int unread = 0;

	if (fd_wait(connection, POLLIN, deadline_after_ms(UNREAD_MS)) &&
	    !ioctl(connection, SIOCOUTQ, &unread) && unread)
		shutdown(connection, SHUT_RDWR);
	return frame_receive(connection, storage, CONTROL_MAX_PAYLOAD, frame, 0);
}

static int give_gateway(struct launch *launch, struct slice request, struct sandbox *sandbox)
{
	struct sandbox_record record = launch->record;
	const struct gateway_start start = {launch->store, &record,
					    buf_slice(&launch->network->settings),
					    &launch->network->grants};
	struct fields in = fields_of(request);
	struct err ignored; /* the usual start will meet it again */

	get_str_into(&in, POOL_ID, record.id, sizeof(record.id));

	SCOPED_FD gateway = gateway_fork(&start, &sandbox->gateway, &ignored);

	return gateway < 0 ? gateway
			   : frame_send_fds(sandbox->connection, POOL_GATEWAY, slice_of_str(""),
					    &(struct frame_fds){1, {gateway}}, 0);
}

static int claim(struct launch *launch, struct sandbox *sandbox)
{
	SCOPED_BUF storage = {0};
	struct frame frame;
	int rc = send_claim(sandbox->connection, launch);

	if (rc || (rc = await_answer(sandbox->connection, &storage, &frame)))
		return rc;
	if (frame.type == POOL_GATEWAY && launch->network &&
	    ((rc = give_gateway(launch, frame.payload, sandbox)) ||
	     (rc = await_answer(sandbox->connection, &storage, &frame))))
		return rc;
	if (frame.type != FRAME_OK)
		return -EAGAIN;

	struct fields reply = fields_of(frame.payload);

	get_str_into(&reply, CONTROL_SANDBOX_ID, sandbox->id, sizeof(sandbox->id));
	get_exact(&reply, CONTROL_PHASES, &sandbox->phases, sizeof(sandbox->phases));
	return 0;
}

bool pool_claim(struct client *client, const struct sandbox_options *options, bool is_image,
		struct launch *launch, struct sandbox *sandbox)
{
	const struct store *store = &client->store;

	if (launch->is_internal ||
	    faccessat(store->dir, store_path(POOLS_FOLDER, options->from).text, F_OK, 0))
		return false;

	struct store_path folder = pool_folder(options, is_image);

	*sandbox = (struct sandbox){.client = client,
				    .connection = pool_dir_connect(store, folder.text)};
	if (sandbox->connection == -ECONNREFUSED)
		pool_dir_probe(store, folder.text);

	bool claimed = sandbox->connection >= 0 && !claim(launch, sandbox);

	/* Its credentials are the manager's, so it must not serve to find the keeper's process. */
	if (!claimed || !launch->first_request.len)
		sandbox_close(sandbox);
	if (!claimed)
		gateway_reap(&sandbox->gateway);
	return claimed;
}
