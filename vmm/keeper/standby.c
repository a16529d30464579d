/*
 * Warming a pooled sandbox. It rehearses a wake-up and a command, so that the pages that those
 * touch are mapped. An image's guest has nothing but the agent, and then idles. A snapshot's has
 * the user's processes, so it is rolled back and parked.
 */
#include <sys/socket.h>
#include <unistd.h>

#include "guest/protocol.h"
#include "snapshot/image_config.h"
#include "vmm/base/deadline.h"
#include "vmm/base/fd.h"
#include "vmm/keeper/state.h"
#include "vmm/protocol/pool.h"

#define REHEARSAL_MS 60000
/* The first round leaves the guest's allocators as every later one finds them. */
#define ROUNDS_FOR_AN_IMAGE 2
/* For the agent to fork the next command's process, and to drop it again for its age. */
#define SETTLE_NS (15 * NS_PER_MS)
#define STAYS_WARM_NS (50 * NS_PER_S)

void standby_make_cgroup(struct keeper *keeper)
{
	struct cgroup *cgroup = &keeper->limits.cgroup;
	struct err ignored; /* a claim that needs one starts as usual, and hears why */

	if (!limits_create_cgroup(keeper, &ignored)) {
		keeper->standby.cpu_limit = cgroup_open_limit(cgroup);
		return;
	}
	cgroup->path[0] = '\0';
	unlinkat(keeper->folder, SANDBOX_CGROUP, 0);
}

static void fail(struct keeper *keeper, int rc, struct err *err)
{
	keeper_end(keeper, FATE_STOPPED, err_wrap(err, rc, "cannot warm a sandbox up"), err);
}

static void move_to(struct standby *standby, enum standby_step step, uint64_t due)
{
	standby->step = step;
	standby->due = due;
}

/* Only in a template is the image's warm process sure to be running, and idle. */
static void put_command(struct buf *fields, const struct manifest *source)
{
	struct slice rest = buf_slice(&source->config), word;

	while (source->boot_files.len && field_next_tagged(&rest, CONFIG_REHEARSE, &word))
		put_bytes(fields, TAG_ARG, word.data, word.len);
	if (!fields->len)
		put_str(fields, TAG_ARG, "true");
}

/* It comes in as a client's would, which warms the keeper too. */
static int rehearse(struct keeper *keeper, struct err *err)
{
	SCOPED_BUF fields = {0};
	int pair[2];

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, pair))
		return err_sys(err, errno, "cannot connect to it");
	keeper->standby.rehearsal = pair[0];
	put_command(&fields, &keeper->chain.head);
	put_u64(&fields, TAG_TIMEOUT_MS, deadline_scaled_ms(REHEARSAL_MS));

	struct link *link = keeper_add_link(keeper, pair[1]);
	int rc = link ? frame_send(pair[0], AGENT_EXEC, buf_slice(&fields), 0) : -ENOMEM;

	if (rc)
		return err_sys(err, rc, "cannot connect to it");
	link->is_rehearsal = true;
	return 0;
}

void standby_woke(struct keeper *keeper)
{
	struct err err;
	int rc = rehearse(keeper, &err);

	move_to(&keeper->standby, STANDBY_REHEARSING, deadline_after_ms(REHEARSAL_MS));
	if (rc)
		fail(keeper, rc, &err);
}

/* Any result will do, since an image need not have the program. */
void standby_read_rehearsal(struct keeper *keeper)
{
	struct standby *standby = &keeper->standby;
	char ignored[512];
	ssize_t n = recv(standby->rehearsal, ignored, sizeof(ignored), 0);

	if (n > 0 || (n < 0 && (errno == EAGAIN || errno == EINTR)))
		return;
	fd_close(&standby->rehearsal);
	standby->rounds++;
	move_to(standby, STANDBY_SETTLING, monotonic_ns() + SETTLE_NS);
}

int standby_rewind(struct keeper *keeper, bool park, struct err *err)
{
	SCOPED_HANDOVER handover = {0};
	SCOPED_BUF fields = {0};
	SCOPED_BUF storage = {0};
	struct fields reply;
	int rc = chain_prepare_rollback(&keeper->chain, &keeper->chain.head, &handover, err);

	put_bytes(&fields, MONITOR_MANIFEST, handover.manifest.data, handover.manifest.len);
	put_u64(&fields, MONITOR_SAME_BYTES, true);
	put_u64(&fields, MONITOR_PARK, park);
	keeper->standby.parked = park;
	if (rc || (rc = keeper_send(keeper, MONITOR_ROLLBACK, &fields, &handover.fds, err)))
		return rc;
	return keeper_await(keeper, &storage, &reply, err);
}

static int offer(struct keeper *keeper, struct err *err)
{
	SCOPED_BUF fields = {0};

	put_u64(&fields, POOL_HAS_CGROUP, keeper->standby.cpu_limit >= 0);
	keeper->standby.offered = true;

	int rc = frame_send(keeper->starter, FRAME_OK, buf_slice(&fields), 0);

	return rc ? err_sys(err, rc, "cannot reach the pool's manager") : 0;
}

static int begin_waiting(struct keeper *keeper, bool is_image, struct err *err)
{
	struct standby *standby = &keeper->standby;

	move_to(standby, STANDBY_WAITING, is_image ? monotonic_ns() + STAYS_WARM_NS : 0);
	if (is_image) {
		keeper->agent = keeper_dial_guest(keeper, AGENT_PORT, false, err);
		standby->dialled = true;
	}

	int rc = !is_image           ? standby_rewind(keeper, true, err)
		 : keeper->agent < 0 ? keeper->agent
				     : 0;

	return rc || standby->offered ? rc : offer(keeper, err);
}

void standby_step_ended(struct keeper *keeper)
{
	struct standby *standby = &keeper->standby;
	bool is_image = keeper->chain.head.boot_files.len;
	struct err err;
	int rc = 0;

	if (standby->step == STANDBY_REHEARSING) {
		rc = err_set(&err, ETIMEDOUT, "its guest did not run a command within %s",
			     format_duration(deadline_scaled_ms(REHEARSAL_MS)).text);
	} else if (standby->step == STANDBY_WAITING ||
		   (is_image && standby->rounds < ROUNDS_FOR_AN_IMAGE)) {
		move_to(standby, STANDBY_WAKING, 0);
		keeper_begin_wake(keeper, WAKE_WHOLE);
	} else {
		rc = begin_waiting(keeper, is_image, &err);
	}
	if (rc)
		fail(keeper, rc, &err);
}
