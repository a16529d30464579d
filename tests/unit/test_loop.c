#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <dirent.h>
#include <fcntl.h>
#include <liburing.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <unistd.h>

#include "tests/unit/backends.h"
#include "vmm/base/fd.h"

#define PAST 1
#define MANY 200

struct probe {
	struct loop_op op;
	int result, calls;
};

static struct loop *loop;
static int pair[2];

static int set_up(void **state)
{
	(void)state;
	assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair), 0);
	loop = test_loop_create(4);
	return 0;
}

static int tear_down(void **state)
{
	(void)state;
	loop_destroy(loop);
	fd_close(&pair[0]);
	fd_close(&pair[1]);
	return 0;
}

static void record(struct loop_op *op, int result)
{
	struct probe *probe = CONTAINER_OF(op, struct probe, op);

	probe->result = result;
	probe->calls++;
}

static void start(struct probe *probe, struct loop_op op)
{
	*probe = (struct probe){.op = op};
	probe->op.done = record;
	loop_submit(loop, &probe->op);
	assert_int_equal(probe->calls, 0);
}

static int finish(struct probe *probe)
{
	while (probe->op.busy)
		loop_run_once(loop, 0);
	assert_int_equal(probe->calls, 1);
	return probe->result;
}

static int perform(struct loop_op op)
{
	struct probe probe;

	start(&probe, op);
	return finish(&probe);
}

static struct loop_op poll_for_input(void)
{
	return (struct loop_op){.kind = LOOP_POLL, .fd = pair[0], .events = POLLIN};
}

static void assert_nothing_completes(void)
{
	assert_int_equal(loop_run_once(loop, PAST), -ETIMEDOUT);
}

static void file_operations_give_their_results(void **state)
{
	SCOPED_FD file = memfd_create("file", MFD_CLOEXEC);
	char text[16] = "abcdef";
	const struct iovec six[] = {{text, 2}, {text + 2, 4}}, all = {text, sizeof(text)};
	struct loop_op op = {
		.kind = LOOP_WRITEV, .fd = file, .iov = six, .iov_count = 2, .offset = 2};

	(void)state;
	assert_int_equal(perform(op), 6);
	op.is_brief = true;
	op.iov_count = 1;
	op.offset = 6;
	assert_int_equal(perform(op), 2);
	op.fd = -1;
	assert_int_equal(perform(op), -EBADF);
	assert_int_equal(
		perform((struct loop_op){.kind = LOOP_PUNCH, .fd = file, .offset = 3, .len = 2}),
		0);
	assert_int_equal(perform((struct loop_op){.kind = LOOP_FDATASYNC, .fd = file}), 0);
	op = (struct loop_op){.kind = LOOP_READV, .fd = file, .iov = &all, .iov_count = 1};
	assert_int_equal(perform(op), 8);
	assert_memory_equal(text, "\0\0a\0\0dab", 8);
	op.fd = -1;
	assert_int_equal(perform(op), -EBADF);
}

static void polls_of_one_descriptor_each_wait_for_their_own_events(void **state)
{
	struct probe input;

	(void)state;
	start(&input, poll_for_input());
	assert_int_equal(
		perform((struct loop_op){.kind = LOOP_POLL, .fd = pair[0], .events = POLLOUT}),
		POLLOUT);
	assert_nothing_completes();
	fd_close(&pair[1]);
	assert_true(finish(&input) & POLLHUP);
}

static void a_plain_file_is_always_ready_and_a_closed_one_is_an_error(void **state)
{
	SCOPED_FD file = memfd_create("file", MFD_CLOEXEC);
	struct loop_op op = {.kind = LOOP_POLL, .fd = file, .events = POLLIN};

	(void)state;
	assert_int_equal(perform(op), POLLIN);
	op.fd = -1;
	assert_int_equal(perform(op), -EBADF);
}

static void timers_expire_in_order_and_never_early(void **state)
{
	uint64_t now = monotonic_ns();
	struct probe soon, later, never;

	(void)state;
	start(&soon, (struct loop_op){.kind = LOOP_TIMER, .deadline = now + 2 * NS_PER_MS});
	start(&never, (struct loop_op){.kind = LOOP_TIMER, .deadline = now + 3600 * NS_PER_S});
	start(&later, (struct loop_op){.kind = LOOP_TIMER, .deadline = now + 5 * NS_PER_MS});
	assert_int_equal(finish(&later), 0);
	assert_true(monotonic_ns() >= later.op.deadline);
	assert_int_equal(soon.calls, 1);
	assert_nothing_completes();
	loop_cancel(loop, &never.op);
	assert_int_equal(finish(&never), -ECANCELED);
}

static void an_event_is_awaited_and_reset_whether_or_not_it_blocks(void **state)
{
	(void)state;
	for (int blocks = 0; blocks < 2; blocks++) {
		SCOPED_FD event = eventfd(0, EFD_CLOEXEC | (blocks ? 0 : EFD_NONBLOCK));
		struct probe probe;

		start(&probe, (struct loop_op){.kind = LOOP_EVENT, .fd = event});
		assert_nothing_completes();
		fd_signal(event);
		assert_true(finish(&probe) > 0);
		assert_int_equal(fd_wait(event, POLLIN, PAST), -ETIMEDOUT);
	}
}

static void far_more_operations_than_entries_complete_or_cancel_once(void **state)
{
	static struct probe probes[MANY];

	(void)state;
	for (int i = 0; i < MANY; i++)
		start(&probes[i], poll_for_input());
	/* Some are then in the kernel, and some are still queued. */
	for (int i = 0; i < MANY / 8; i++)
		loop_run_once(loop, PAST);
	for (int i = 0; i < MANY; i += 2) {
		loop_cancel(loop, &probes[i].op);
		loop_cancel(loop, &probes[i].op);
	}
	for (int i = 0; i < MANY; i += 2)
		assert_int_equal(finish(&probes[i]), -ECANCELED);
	assert_int_equal(fd_write_all(pair[1], "x", 1), 0);
	for (int i = 1; i < MANY; i += 2)
		assert_true(finish(&probes[i]) & POLLIN);
	assert_nothing_completes();
}

static void a_late_cancellation_does_not_hit_the_next_submission(void **state)
{
	struct probe probe;
	char byte;

	(void)state;
	start(&probe, poll_for_input());
	assert_nothing_completes();
	assert_int_equal(fd_write_all(pair[1], "x", 1), 0);
	loop_cancel(loop, &probe.op);
	finish(&probe);
	assert_int_equal(read(pair[0], &byte, 1), 1);

	start(&probe, poll_for_input());
	assert_nothing_completes();
	assert_int_equal(fd_write_all(pair[1], "x", 1), 0);
	assert_int_equal(finish(&probe), POLLIN);
}

static void a_cancelled_socket_really_closes(void **state)
{
	struct probe probe;
	char byte;

	(void)state;
	start(&probe, poll_for_input());
	assert_nothing_completes();
	loop_cancel(loop, &probe.op);
	assert_int_equal(finish(&probe), -ECANCELED);
	fd_close(&pair[0]);
	assert_int_equal(fd_wait(pair[1], POLLIN, monotonic_ns() + 30 * NS_PER_S), 0);
	assert_int_equal(read(pair[1], &byte, 1), 0);
}

static void ignore_signal(int number)
{
	(void)number;
}

static void signals_do_not_bring_a_deadline_forward(void **state)
{
	const struct itimerval often = {{0, 1000}, {0, 1000}}, never = {0};
	uint64_t deadline = monotonic_ns() + 20 * NS_PER_MS;
	int rc;

	(void)state;
	sigaction(SIGALRM, &(struct sigaction){.sa_handler = ignore_signal}, NULL);
	setitimer(ITIMER_REAL, &often, NULL);
	while (!(rc = loop_run_once(loop, deadline)))
		continue;
	setitimer(ITIMER_REAL, &never, NULL);
	assert_int_equal(rc, -ETIMEDOUT);
	assert_true(monotonic_ns() >= deadline);
}

static void *wake_under_the_lock(void *visited)
{
	loop_lock(loop);
	*(bool *)visited = write(pair[1], "x", 1) == 1;
	loop_unlock(loop);
	return NULL;
}

static void the_lock_is_free_while_the_loop_sleeps(void **state)
{
	bool visited = false;
	pthread_t vcpu;

	(void)state;
	pthread_create(&vcpu, NULL, wake_under_the_lock, &visited);
	assert_false(visited);
	assert_int_equal(perform(poll_for_input()), POLLIN);
	assert_true(visited);
	pthread_join(vcpu, NULL);
}

static int ring_result(struct io_uring *ring, uint8_t opcode, uint8_t flags)
{
	struct io_uring_sqe *sqe = io_uring_get_sqe(ring);
	struct io_uring_cqe *cqe;

	*sqe = (struct io_uring_sqe){.opcode = opcode, .flags = flags, .fd = -1};
	assert_int_equal(io_uring_submit_and_wait(ring, 1), 1);
	assert_int_equal(io_uring_wait_cqe(ring, &cqe), 0);

	int result = cqe->res;

	io_uring_cqe_seen(ring, cqe);
	return result;
}

static void the_ring_refuses_what_the_loop_does_not_use(void **state)
{
	struct io_uring *ring = loop_ring(loop);
	unsigned more_workers[2] = {100, 100};

	(void)state;
	assert_string_equal(loop_backend_name(loop), ring ? "io_uring" : "epoll");
	if (!ring)
		return;
	assert_int_equal(ring_result(ring, IORING_OP_FSYNC, 0), -EBADF);
	assert_int_equal(ring_result(ring, IORING_OP_FSYNC, IOSQE_ASYNC), -EACCES);
	assert_int_equal(ring_result(ring, IORING_OP_NOP, 0), -EACCES);
	assert_int_equal(ring_result(ring, IORING_OP_OPENAT, 0), -EACCES);
	assert_int_equal(io_uring_register_iowq_max_workers(ring, more_workers), -EACCES);
}

static unsigned count_threads(void)
{
	DIR *tasks = opendir("/proc/self/task");
	unsigned count = 0;

	assert_non_null(tasks);
	for (const struct dirent *task; (task = readdir(tasks));)
		count += task->d_name[0] != '.';
	closedir(tasks);
	return count;
}

struct flood {
	unsigned flushed, workers;
};

/* On a new thread, because a thread's rings share their workers and the cap of an earlier one. */
static void *flood_with_flushes(void *context)
{
	static struct probe probes[MANY];
	/* On a disk, if there is one: the kernel adds workers only when they block. */
	SCOPED_FD file = open("/var/tmp", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
	struct loop *own = test_loop_create(MANY);
	unsigned before = count_threads(), most = before;
	struct flood *flood = context;

	if (file < 0)
		file = memfd_create("file", MFD_CLOEXEC);
	for (int i = 0; i < MANY && !fd_write_all(file, probes, PAGE_BYTES); i++) {
		probes[i] =
			(struct probe){{.kind = LOOP_FDATASYNC, .fd = file, .done = record}, -1, 0};
		loop_submit(own, &probes[i].op);
	}
	for (int i = 0; i < MANY; i++) {
		while (probes[i].op.busy)
			loop_run_once(own, 0);
		flood->flushed += probes[i].calls == 1 && !probes[i].result;
		most = max_u64(most, count_threads());
	}
	flood->workers = most - before;
	loop_destroy(own);
	return NULL;
}

static void a_flood_of_flushes_starts_few_threads(void **state)
{
	struct flood flood = {0};
	pthread_t thread;

	(void)state;
	pthread_create(&thread, NULL, flood_with_flushes, &flood);
	pthread_join(thread, NULL);
	assert_int_equal(flood.flushed, MANY);
	assert_in_range(flood.workers, 0, LOOP_MAX_WORKERS);
}

struct refusal {
	unsigned call, error;
	const char *backend;
	struct err err;
};

/* On a thread of its own, which takes the filter away with it. */
static void *create_under_a_filter(void *context)
{
	struct refusal *refusal = context;
	struct sock_filter rules[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, refusal->call, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | refusal->error),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	const struct sock_fprog filter = {ARRAY_LEN(rules), rules};
	struct loop *created;

	if (!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) &&
	    !prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) &&
	    !loop_create(&created, 4, &refusal->err)) {
		refusal->backend = loop_backend_name(created);
		loop_destroy(created);
	}
	return NULL;
}

static struct refusal create_with_refused(unsigned call, unsigned error)
{
	struct refusal refusal = {.call = call, .error = error, .backend = "none"};
	pthread_t thread;

	pthread_create(&thread, NULL, create_under_a_filter, &refusal);
	pthread_join(thread, NULL);
	return refusal;
}

static void a_host_that_refuses_io_uring_gets_epoll(void **state)
{
	const unsigned errors[] = {EPERM, ENOSYS, EACCES, EINVAL};

	(void)state;
	for (size_t i = 0; i < ARRAY_LEN(errors); i++)
		assert_string_equal(create_with_refused(SYS_io_uring_setup, errors[i]).backend,
				    "epoll");
}

static void other_failures_of_the_ring_are_errors(void **state)
{
	struct refusal refusal = create_with_refused(SYS_io_uring_setup, ENOMEM);

	(void)state;
	assert_string_equal(refusal.backend, "none");
	assert_non_null(strstr(refusal.err.text, "RLIMIT_MEMLOCK"));
	if (!loop_ring(loop))
		return;
	refusal = create_with_refused(SYS_io_uring_register, ENOSYS);
	assert_string_equal(refusal.backend, "none");
	assert_non_null(strstr(refusal.err.text, "cannot restrict io_uring"));
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(file_operations_give_their_results),
		TEST(polls_of_one_descriptor_each_wait_for_their_own_events),
		TEST(a_plain_file_is_always_ready_and_a_closed_one_is_an_error),
		TEST(timers_expire_in_order_and_never_early),
		TEST(the_ring_refuses_what_the_loop_does_not_use),
		TEST(a_flood_of_flushes_starts_few_threads),
		TEST(a_host_that_refuses_io_uring_gets_epoll),
		TEST(other_failures_of_the_ring_are_errors),
		TEST(an_event_is_awaited_and_reset_whether_or_not_it_blocks),
		TEST(far_more_operations_than_entries_complete_or_cancel_once),
		TEST(a_late_cancellation_does_not_hit_the_next_submission),
		TEST(a_cancelled_socket_really_closes),
		TEST(signals_do_not_bring_a_deadline_forward),
		TEST(the_lock_is_free_while_the_loop_sleeps),
	};

	return run_on_backends(tests, ARRAY_LEN(tests));
}
