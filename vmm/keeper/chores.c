/*
 * What a checkpoint leaves for later. Flushing waits for the disk and compaction for the CPU, so
 * each has a worker of its own: behind a queue of flushes, layers would pile up.
 */
#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "snapshot/collect.h"
#include "snapshot/compact.h"
#include "snapshot/flush.h"
#include "snapshot/revision.h"
#include "vmm/base/fd.h"
#include "vmm/keeper/state.h"

/* Long enough to stay out of the way of the command that follows a checkpoint. */
#define DELAY_NS (200 * NS_PER_MS)
#define CHECKPOINTS_PER_COLLECTION 32
#define COMPACTION_NICENESS 5
#define FLUSH_NICENESS 15

static void schedule(struct keeper *keeper, enum chore chore)
{
	struct worker *worker = &keeper->chores.worker[chore];

	if (!worker->due)
		worker->due = monotonic_ns() + DELAY_NS;
}

static bool is_time_to_collect(const struct chores *chores)
{
	return chores->checkpoints_since_collection >= CHECKPOINTS_PER_COLLECTION;
}

void chores_note_checkpoint(struct keeper *keeper)
{
	const struct manifest *made = &keeper->chain.head;
	struct chores *chores = &keeper->chores;
	bool is_kept = made->name[0] || made->boot_files.len;
	bool is_deep = content_has_many_layers(&made->content);

	chores->checkpoints_since_collection++;
	if (is_kept)
		buf_append(&chores->unflushed, &made->id, sizeof(made->id));
	if (is_kept || is_time_to_collect(chores))
		schedule(keeper, CHORE_FLUSH);
	/* Only a snapshot that is kept is likely to be restored, which is where scatter costs. */
	if (is_deep || (is_kept && content_is_scattered(&made->content))) {
		chores->to_compact = made->id;
		schedule(keeper, CHORE_COMPACT);
	} else if (is_kept) {
		chores->to_compact = 0;
	}
}

void chores_note_learned(struct keeper *keeper, const struct buf *pages)
{
	buf_append(&keeper->chores.learned, pages->data, pages->len);
	keeper->chores.learned_of = keeper->chain.head.id;
	schedule(keeper, CHORE_FLUSH);
}

/*
 * A failure here loses nothing. A snapshot stays usable until the host restarts, and `vmm gc` and
 * `vmm snapshot --sync` try to flush it again, and report.
 */
static void log_failure(struct keeper *keeper, int rc, struct err *err)
{
	if (rc && rc != -ENOENT) {
		err_format(err, 0, "vmm: in the background: %s\n", err->text);
		console_append(&keeper->console, slice_of_str(err->text));
	}
}

static void flush_snapshots(struct keeper *keeper)
{
	const struct buf *ids = &keeper->chores.unflushed;
	const struct working_set set = {.learned = keeper->chores.learned};
	struct err err;

	if (set.learned.len)
		log_failure(keeper,
			    snapshot_note_working_set(keeper->store, keeper->chores.learned_of,
						      &set, &err),
			    &err);
	for (size_t at = 0; at < ids->len; at += sizeof(uint64_t)) {
		uint64_t id;

		memcpy(&id, ids->data + at, sizeof(id));
		log_failure(keeper, snapshot_flush(keeper->store, id, &err), &err);
	}
}

static void compact_newest(struct keeper *keeper)
{
	struct err err;

	if (keeper->chores.to_compact)
		log_failure(keeper,
			    snapshot_compact(keeper->store, keeper->chores.to_compact, &err), &err);
}

static void work(struct keeper *keeper, enum chore chore, int sign_of_life)
{
	const int keep[] = {keeper->store->dir, keeper->console.fd, sign_of_life};

	prctl(PR_SET_NAME, chore == CHORE_FLUSH ? "vmm-flush" : "vmm-compact");
	fd_close_others(keep, ARRAY_LEN(keep));
	keeper->console.folder = -1; /* its lock must not outlive the keeper */
	if (chore == CHORE_COMPACT) {
		setpriority(PRIO_PROCESS, 0, COMPACTION_NICENESS);
		compact_newest(keeper);
		return;
	}
	if (is_time_to_collect(&keeper->chores))
		store_collect_if_free(keeper->store);
	/* Only now, since every sandbox waits while collection has the lock. */
	setpriority(PRIO_PROCESS, 0, FLUSH_NICENESS);
	flush_snapshots(keeper);
}

/* The worker has its own copy of what there was to do. */
static void mark_as_taken(struct keeper *keeper, enum chore chore)
{
	struct chores *chores = &keeper->chores;

	if (chore == CHORE_COMPACT) {
		if (chores->to_compact == keeper->chain.head.id)
			chain_compaction_started(&keeper->chain);
		chores->to_compact = 0;
		return;
	}
	chores->unflushed.len = chores->learned.len = 0;
	if (is_time_to_collect(chores))
		chores->checkpoints_since_collection = 0;
}

void chores_start(struct keeper *keeper, enum chore chore)
{
	struct worker *worker = &keeper->chores.worker[chore];
	int life[2] = {-1, -1};
	pid_t pid = pipe2(life, O_CLOEXEC) ? -1 : fork();

	if (!pid) {
		work(keeper, chore, life[1]);
		_exit(0);
	}
	fd_close(&life[1]);
	if (pid < 0) {
		fd_close(&life[0]);
		worker->due = monotonic_ns() + NS_PER_S;
		return;
	}
	*worker = (struct worker){.pid = pid, .sign_of_life = life[0]};
	mark_as_taken(keeper, chore);
}

void chores_reap(struct keeper *keeper, enum chore chore)
{
	struct worker *worker = &keeper->chores.worker[chore];

	while (worker->pid && waitpid(worker->pid, NULL, 0) < 0 && errno == EINTR)
		continue;
	worker->pid = 0;
	fd_close(&worker->sign_of_life);
	if (chore != CHORE_COMPACT)
		return;
	chain_compaction_ended(&keeper->chain);
	/* The next checkpoint takes up this result. Compacting before that would start from
	 * scratch. */
	if (worker->due)
		worker->due = monotonic_ns() + DELAY_NS;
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
	if (keeper->launch->boot && keeper->chores.unflushed.len) /* its first clone is starting */
		usleep(DELAY_NS / 1000);
	chores_reap(keeper, CHORE_COMPACT);
	chores_reap(keeper, CHORE_FLUSH);
	if (keeper->chain.head.name[0] || keeper->launch->boot)
		compact_newest(keeper);
	flush_snapshots(keeper);
	/* Ids are random, so this is one sandbox in 256. */
	if (!strncmp(keeper->record->id, "00", 2))
		trail_prune(keeper->store);
	if (may_leave_garbage(keeper))
		store_collect_if_free(keeper->store);
}
