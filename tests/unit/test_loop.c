#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <poll.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <unistd.h>

#include "vmm/base/fd.h"
#include "vmm/base/loop.h"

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
	struct err err;

	(void)state;
	assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair), 0);
	return loop_create(&loop, 4, &err);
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
	assert_int_equal(
		perform((struct loop_op){.kind = LOOP_PUNCH, .fd = file, .offset = 3, .len = 2}),
		0);
	assert_int_equal(perform((struct loop_op){.kind = LOOP_FDATASYNC, .fd = file}), 0);
	op = (struct loop_op){.kind = LOOP_READV, .fd = file, .iov = &all, .iov_count = 1};
	assert_int_equal(perform(op), 8);
	assert_memory_equal(text, "\0\0a\0\0def", 8);
	op.fd = -1;
	assert_int_equal(perform(op), -EBADF);
}

static void socket_operations_wait_and_raise_no_signal(void **state)
{
	char text[8];
	struct loop_op send_op = {.kind = LOOP_SEND, .fd = pair[1], .data = "hi", .len = 2};
	struct probe receive;

	(void)state;
	start(&receive, (struct loop_op){.kind = LOOP_RECV, .fd = pair[0], .data = text, .len = 8});
	assert_nothing_completes();
	assert_int_equal(perform(send_op), 2);
	assert_int_equal(finish(&receive), 2);
	assert_memory_equal(text, "hi", 2);
	shutdown(pair[0], SHUT_RDWR);
	assert_int_equal(perform(send_op), -EPIPE);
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
	start(&probe, (struct loop_op){.kind = LOOP_RECV, .fd = pair[0], .data = &byte, .len = 1});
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

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(file_operations_give_their_results),
		TEST(socket_operations_wait_and_raise_no_signal),
		TEST(an_event_is_awaited_and_reset_whether_or_not_it_blocks),
		TEST(far_more_operations_than_entries_complete_or_cancel_once),
		TEST(a_late_cancellation_does_not_hit_the_next_submission),
		TEST(a_cancelled_socket_really_closes),
		TEST(signals_do_not_bring_a_deadline_forward),
		TEST(the_lock_is_free_while_the_loop_sleeps),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
