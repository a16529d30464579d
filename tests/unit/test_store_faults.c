/*
 * SIGKILL or a full disk at every step of the store's operations. A step is a system call that
 * changes a file. seccomp hands each to a second thread, so the product needs no hooks.
 */
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "snapshot/collect.h"
#include "snapshot/compact.h"
#include "snapshot/flush.h"
#include "snapshot/verify.h"
#include "tests/unit/snapshot_rig.h"
#include "vmm/base/fd.h"

#define SUPERVISE(call)                                                                            \
	BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_##call, 0, 1),                                     \
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF)

enum fault {
	FAULT_KILL,
	FAULT_FULL_ONCE,
	FAULT_FULL_FROM_THEN_ON,
	FAULT_COUNT,
};

/* The child's exit status. */
enum outcome {
	OUTCOME_SUCCEEDED = 10,
	OUTCOME_FAILED,
	OUTCOME_NO_SUCH_STEP,
	OUTCOME_WRONG,
};

static enum fault fault;
static unsigned faulty_step;
static atomic_uint steps_taken;
static atomic_int listener = -1;
static atomic_bool disarmed;

static struct model base, changed;
static int exported = -1;

static bool is_step(const struct seccomp_data *call)
{
	if (call->nr == SYS_openat)
		return call->args[2] & O_CREAT;
	if (call->nr == SYS_write)
		return call->args[0] > STDERR_FILENO;
	return call->nr != SYS_unlinkat || fault != FAULT_FULL_FROM_THEN_ON;
}

static void *supervise(void *unused)
{
	while (listener < 0)
		sched_yield();
	for (struct seccomp_notif call = {0}; !ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &call);
	     call = (struct seccomp_notif){0}) {
		unsigned step = !disarmed && is_step(&call.data) ? ++steps_taken : 0;
		bool hit = fault == FAULT_FULL_FROM_THEN_ON ? step >= faulty_step
							    : step == faulty_step;
		struct seccomp_notif_resp answer = {
			.id = call.id,
			.error = hit ? -ENOSPC : 0,
			.flags = hit ? 0 : SECCOMP_USER_NOTIF_FLAG_CONTINUE,
		};

		if (hit && fault == FAULT_KILL)
			raise(SIGKILL);
		ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &answer);
	}
	return unused;
}

static void arm(void)
{
	struct sock_filter rules[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		SUPERVISE(openat),
		SUPERVISE(write),
		SUPERVISE(pwrite64),
		SUPERVISE(pwritev),
		SUPERVISE(ftruncate),
		SUPERVISE(fallocate),
		SUPERVISE(fsync),
		SUPERVISE(linkat),
		SUPERVISE(symlinkat),
		SUPERVISE(renameat),
		SUPERVISE(mkdirat),
		SUPERVISE(unlinkat),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	pthread_t supervisor;

	/* The thread comes first, so that it is outside the filter. */
	if (pthread_create(&supervisor, NULL, supervise, NULL) ||
	    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
		_exit(OUTCOME_WRONG);
	listener =
		(int)syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER,
			     &(struct sock_fprog){ARRAY_LEN(rules), rules});
	if (listener < 0)
		_exit(OUTCOME_WRONG);
}

/* `operation` calls arm() once it is ready. A killed one counts as failed. */
static enum outcome run_in_child(int (*operation)(void))
{
	pid_t child = fork();
	int status;

	if (!child) {
		/* Or a failed assertion would carry on with the next test, in the child. */
		setenv("CMOCKA_TEST_ABORT", "1", 1);

		int rc = operation();

		_exit(rc && rc != -ENOSPC         ? OUTCOME_WRONG
		      : steps_taken < faulty_step ? OUTCOME_NO_SUCH_STEP
		      : rc                        ? OUTCOME_FAILED
						  : OUTCOME_SUCCEEDED);
	}
	assert_int_equal(waitpid(child, &status, 0), child);
	if (fault == FAULT_KILL && WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL)
		return OUTCOME_FAILED;
	if (!WIFEXITED(status) || !range_fits(WEXITSTATUS(status) - OUTCOME_SUCCEEDED, 1, 3))
		fail_msg("fault %d at step %u: wait status %#x", fault, faulty_step, status);
	return WEXITSTATUS(status);
}

static void change(struct rig *rig)
{
	rig_write(rig, SPACE_MEMORY, (struct page_run){RIG_HIGH_PAGE - 40, 80}, 1000);
	rig_write(rig, SPACE_DISK, (struct page_run){5, 10}, 2000);
}

static uint64_t id_of(const char *name)
{
	return store_reference_id(&rig_store, store_path("snapshots", name).text);
}

static size_t count_files(void)
{
	return rig_count_files("layers") + rig_count_files("manifests") +
	       rig_count_files("sandboxes");
}

/* Leaves the snapshot "base", and an export of what `change` makes of it. */
static void fill_store(void)
{
	struct rig *rig = rig_boot();

	rig_write(rig, SPACE_MEMORY, (struct page_run){RIG_HIGH_PAGE - 100, 120}, 1);
	rig_write(rig, SPACE_DISK, (struct page_run){0, 10}, 500);
	assert_ok(rig_checkpoint(rig, "base"));
	assert_ok(snapshot_flush(&rig_store, id_of("base"), &rig_err));
	base = rig->model;
	change(rig);
	assert_ok(rig_checkpoint(rig, "new"));
	changed = rig->model;
	exported = rig_export("new");
	rig_remove_snapshot("new");
	rig_destroy(rig);
	rig_collect();
}

static void fail_on_damage(void *context, const struct err *damage)
{
	(void)context;
	fail_msg("fault %d at step %u: %s", fault, faulty_step, damage->text);
}

/* Either `prepare` makes the snapshot "new" and `operation` must spare it, or `operation` does. */
static void sweep(void (*prepare)(void), int (*operation)(void))
{
	fill_store();

	size_t files = count_files();

	for (fault = 0; fault < FAULT_COUNT; fault++) {
		enum outcome outcome = OUTCOME_FAILED;

		for (faulty_step = 1; outcome != OUTCOME_NO_SUCH_STEP; faulty_step++) {
			if (prepare)
				prepare();
			outcome = run_in_child(operation);
			if (prepare || outcome != OUTCOME_FAILED)
				assert_true(id_of("new"));
			else if (fault != FAULT_KILL)
				assert_false(id_of("new"));
			rig_collect();
			assert_ok(store_verify(&rig_store, true, fail_on_damage, NULL, &rig_err));
			if (id_of("new")) {
				rig_check_snapshot("new", &changed);
				rig_remove_snapshot("new");
				rig_collect();
			}
			rig_check_snapshot("base", &base);
			assert_int_equal(count_files(), files);
		}
		assert_true(faulty_step > 6);
	}
	fd_close(&exported);
}

static int checkpoint(void)
{
	struct rig *rig = rig_restore("snapshots/base", &base);

	change(rig);
	rig_prepare_spare(rig, 1); /* too little, so that the rest is written */
	arm();

	int rc = rig_checkpoint(rig, "new");

	/* After a failure the sandbox runs on, and has lost none of its changes. */
	disarmed = true;
	assert_ok(rig_checkpoint(rig, NULL));
	rig_check(rig);
	rig_check(rig_restore(sandbox_file(rig->id, "head").text, &changed));
	return rc;
}

static int import(void)
{
	arm();
	return rig_import(exported, "new");
}

static void make_unflushed_snapshot(void)
{
	struct rig *rig = rig_restore("snapshots/base", &base);

	change(rig);
	assert_ok(rig_checkpoint(rig, "new"));
	rig_destroy(rig);
}

static int flush(void)
{
	arm();
	return snapshot_flush(&rig_store, id_of("new"), &rig_err);
}

static void make_deep_snapshot(void)
{
	struct rig *rig = rig_restore("snapshots/base", &base);

	for (uint64_t page = RIG_HIGH_PAGE - 40; !content_has_many_layers(&rig->chain.head.content);
	     page++) {
		rig_write(rig, SPACE_MEMORY, (struct page_run){page, 1}, 3000);
		assert_ok(rig_checkpoint(rig, NULL));
	}
	assert_ok(rig_checkpoint(rig, "new"));
	changed = rig->model;
	rig_destroy(rig);
}

static int compact(void)
{
	arm();
	return snapshot_compact(&rig_store, id_of("new"), &rig_err);
}

/* A removed parent whose layers "new" shares, one whose layers it does not, and a dead sandbox. */
static void make_garbage(void)
{
	struct rig *rig = rig_restore("snapshots/base", &base);
	struct sandbox_record dead = {.name = "dead"};

	for (int i = 0; i < 2; i++) {
		rig_write(rig, SPACE_DISK, (struct page_run){5, 1}, 4000);
		if (i)
			change(rig);
		assert_ok(rig_checkpoint(rig, "parent"));
		assert_ok(snapshot_flush(&rig_store, id_of("parent"), &rig_err));
		rig_remove_snapshot("parent");
	}
	assert_ok(rig_checkpoint(rig, "new"));
	rig_destroy(rig);
	sandbox_new_id(dead.id);

	SCOPED_FD folder = sandbox_dir_create(&rig_store, &dead, &rig_err);

	assert_ok(folder);
}

static int collect(void)
{
	struct collection removed;

	arm();
	return store_collect(&rig_store, true, 0, &removed, &rig_err);
}

static void a_checkpoint_is_whole_or_absent(void **state)
{
	(void)state;
	sweep(NULL, checkpoint);
}

static void an_import_is_whole_or_absent(void **state)
{
	(void)state;
	sweep(NULL, import);
}

static void a_flush_that_is_cut_short_loses_nothing(void **state)
{
	(void)state;
	sweep(make_unflushed_snapshot, flush);
}

static void a_compaction_that_is_cut_short_loses_nothing(void **state)
{
	(void)state;
	sweep(make_deep_snapshot, compact);
}

static void a_collection_that_is_cut_short_loses_nothing(void **state)
{
	(void)state;
	sweep(make_garbage, collect);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		RIG_TEST(a_checkpoint_is_whole_or_absent),
		RIG_TEST(an_import_is_whole_or_absent),
		RIG_TEST(a_flush_that_is_cut_short_loses_nothing),
		RIG_TEST(a_compaction_that_is_cut_short_loses_nothing),
		RIG_TEST(a_collection_that_is_cut_short_loses_nothing),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
