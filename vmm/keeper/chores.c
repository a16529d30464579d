/* What a checkpoint leaves for later: flushing, compaction and collection. */
#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "snapshot/collect.h"
#include "snapshot/compact.h"
#include "snapshot/flush.h"
#include "vmm/base/fd.h"
#include "vmm/keeper/state.h"

/* Long enough to stay out of the way of the command that follows a checkpoint. */
#define DELAY_NS (200 * NS_PER_MS)
#define CHECKPOINTS_PER_COLLECTION 32
#define LOWEST_PRIORITY 19

static bool should_compact(const struct manifest *head)
{
	/* Only a named snapshot is likely to be restored, which is where scatter costs. */
	return content_has_many_layers(&head->content) ||
	       (head->name[0] && content_is_scattered(&head->content));
}

void chores_note_checkpoint(struct keeper *keeper)
{
	const struct manifest *made = &keeper->chain.head;
	struct chores *chores = &keeper->chores;

	if (made->name[0] || made->boot_files.len)
		buf_append(&chores->unflushed, &made->id, sizeof(made->id));
	chores->checkpoints_since_collection++;
	if (!chores->due && (chores->unflushed.len || should_compact(made) ||
			     chores->checkpoints_since_collection >= CHECKPOINTS_PER_COLLECTION))
		chores->due = monotonic_ns() + DELAY_NS;
}

/*
 * A failure here loses nothing. A snapshot stays usable until the host restarts, and `vmm gc` and
 * `vmm snapshot --sync` try again, and report.
 */
static void flush_snapshots(struct keeper *keeper)
{
	const struct buf *ids = &keeper->chores.unflushed;
	struct err err;

	for (size_t at = 0; at < ids->len; at += sizeof(uint64_t)) {
		uint64_t id;

		memcpy(&id, ids->data + at, sizeof(id));

		int rc = snapshot_flush(keeper->store, id, &err);

		/* The newest is the one that sandboxes will be started from. */
		if (!rc && at + sizeof(id) == ids->len)
			rc = snapshot_compact(keeper->store, id, &err);
		if (rc && rc != -ENOENT) {
			err_format(&err, 0, "vmm: in the background: %s\n", err.text);
			console_append(&keeper->console, slice_of_str(err.text));
		}
	}
}

static void work(struct keeper *keeper, bool compact, int sign_of_life)
{
	const int keep[] = {keeper->store->dir, keeper->console.fd, sign_of_life};
	struct err ignored;

	prctl(PR_SET_NAME, "vmm-flush");
	fd_close_others(keep, ARRAY_LEN(keep));
	keeper->console.folder = -1; /* its lock must not outlive the keeper */

	if (keeper->chores.checkpoints_since_collection >= CHECKPOINTS_PER_COLLECTION)
		store_collect_if_free(keeper->store);
	/* Only now, since every sandbox waits while collection has the lock. */
	setpriority(PRIO_PROCESS, 0, LOWEST_PRIORITY);
	if (compact)
		ignore_failure(snapshot_compact(keeper->store, keeper->chain.head.id, &ignored));
	flush_snapshots(keeper);
}

void chores_start(struct keeper *keeper)
{
	struct chores *chores = &keeper->chores;
	bool compact = should_compact(&keeper->chain.head);
	int life[2] = {-1, -1};
	pid_t worker = pipe2(life, O_CLOEXEC) ? -1 : fork();

	if (!worker) {
		work(keeper, compact, life[1]);
		_exit(0);
	}
	fd_close(&life[1]);
	if (worker < 0) {
		fd_close(&life[0]);
		chores->due = monotonic_ns() + NS_PER_S;
		return;
	}
	if (compact)
		chain_compaction_started(&keeper->chain);
	chores->worker = worker;
	chores->worker_fd = life[0];
	chores->due = 0;
	chores->unflushed.len = 0;
	if (chores->checkpoints_since_collection >= CHECKPOINTS_PER_COLLECTION)
		chores->checkpoints_since_collection = 0;
}

void chores_reap(struct keeper *keeper)
{
	struct chores *chores = &keeper->chores;

	while (chores->worker && waitpid(chores->worker, NULL, 0) < 0 && errno == EINTR)
		continue;
	chores->worker = 0;
	fd_close(&chores->worker_fd);
	chain_compaction_ended(&keeper->chain);
}

/* Unnamed snapshots go with the last sandbox that stands on them. */
static bool may_leave_garbage(const struct keeper *keeper)
{
	const struct manifest *head = &keeper->chain.head;

	if (keeper->launch->boot || !head->id)
		return false;
	if (keeper->chores.checkpoints_since_collection)
		return true;
	if (head->name[0])
		return store_reference_id(keeper->store,
					  store_path("snapshots", head->name).text) != head->id;
	return !head->boot_files.len;
}

void chores_finish(struct keeper *keeper)
{
	keeper->console.folder = -1;
	chores_reap(keeper);
	flush_snapshots(keeper);
	/* Ids are random, so this is one sandbox in 256. */
	if (!strncmp(keeper->record->id, "00", 2))
		trail_prune(keeper->store);
	if (may_leave_garbage(keeper))
		store_collect_if_free(keeper->store);
}
