#include <fcntl.h>
#include <linux/serial_reg.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "devices/serial.h"
#include "tests/unit/virtio_driver.h"

#define PATIENCE_NS (30 * NS_PER_S)
#define QUIET_NS (20 * NS_PER_MS)

static struct serial_env env;
static struct serial *serial;
static int screen, keyboard;

static void create(void)
{
	struct err err;

	serial_destroy(serial);
	assert_int_equal(serial_create(&serial, &env, &err), 0);
}

static int set_up(void **state)
{
	int output[2], input[2];

	(void)state;
	signal(SIGPIPE, SIG_IGN);
	assert_int_equal(pipe2(output, O_NONBLOCK | O_CLOEXEC), 0);
	assert_int_equal(pipe2(input, O_CLOEXEC), 0);
	fcntl(output[1], F_SETPIPE_SZ, 4096);
	env = (struct serial_env){
		NULL, {eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC)}, output[1], input[0]};
	screen = output[0];
	keyboard = input[1];
	env.loop = test_loop_create(4);
	create();
	serial_resume(serial);
	return 0;
}

static int tear_down(void **state)
{
	(void)state;
	serial_destroy(serial);
	serial = NULL;
	loop_destroy(env.loop);
	fd_close(&env.irq.fd);
	fd_close(&env.output_fd);
	fd_close(&env.input_fd);
	fd_close(&screen);
	fd_close(&keyboard);
	return 0;
}

static uint8_t access_register(uint64_t offset, bool write, uint8_t value)
{
	struct bus_access access = {offset, 1, write, value};

	loop_unlock(env.loop);
	serial_handle(serial, &access);
	loop_lock(env.loop);
	return access.value;
}

static uint8_t in(uint64_t offset)
{
	return access_register(offset, false, 0);
}

static void out(uint64_t offset, uint8_t value)
{
	access_register(offset, true, value);
}

static void await_event(void)
{
	assert_true(loop_run_once(env.loop, monotonic_ns() + PATIENCE_NS) >= 0);
}

static void await_status(uint8_t bit)
{
	while (!(in(UART_LSR)&bit))
		await_event();
}

static void assert_loop_goes_quiet(void)
{
	for (int turns = 0; loop_run_once(env.loop, monotonic_ns() + QUIET_NS) >= 0; turns++)
		assert_in_range(turns, 0, 10);
}

static void print_pattern(uint64_t *printed)
{
	uint8_t byte;

	fill_pattern(&byte, (*printed)++, 1);
	out(UART_TX, byte);
}

static void read_screen(uint64_t *seen)
{
	uint8_t bytes[4096];

	for (ssize_t got; (got = read(screen, bytes, sizeof(bytes))) > 0; *seen += (size_t)got)
		assert_pattern(bytes, *seen, (size_t)got);
}

/* Prints until both the pipe and the port's buffer are full. */
static uint64_t print_until_held_back(void)
{
	uint64_t printed = 0;

	while (in(UART_LSR)&UART_LSR_THRE) {
		while (in(UART_LSR)&UART_LSR_THRE)
			print_pattern(&printed);
		assert_in_range(printed, 1, 128 * KIB);
		serial_flush(serial, 1);
	}
	return printed;
}

static void it_passes_a_drivers_probe_for_a_16550a(void **state)
{
	(void)state;
	out(UART_IER, 0xff);
	assert_int_equal(in(UART_IER), 0x0f);
	out(UART_IER, 0);
	out(UART_MCR, UART_MCR_LOOP | UART_MCR_OUT2 | UART_MCR_RTS);
	assert_int_equal(in(UART_MSR), UART_MSR_DCD | UART_MSR_CTS);
	out(UART_TX, 'x');
	assert_int_equal(in(UART_RX), 'x');
	out(UART_MCR, 0);
	out(UART_FCR, UART_FCR_ENABLE_FIFO);
	assert_int_equal(in(UART_IIR), 0xc0 | UART_IIR_NO_INT);
	out(UART_LCR, UART_LCR_DLAB);
	out(UART_DLL, 12);
	out(UART_DLM, 3);
	assert_int_equal(in(UART_DLL), 12);
	out(UART_LCR, UART_LCR_WLEN8);
	assert_int_equal(in(UART_IER), 0);
	serial_flush(serial, 1);
	assert_int_equal(fd_wait(screen, POLLIN, 1), -ETIMEDOUT);
}

static void an_empty_transmitter_interrupts_once_for_each_burst(void **state)
{
	uint64_t printed = 0;

	(void)state;
	out(UART_IER, UART_IER_THRI);
	for (int burst = 0; burst < 3; burst++) {
		eventfd_t edges = 0;

		eventfd_read(env.irq.fd, &edges);
		assert_int_equal(edges, 1);
		assert_int_equal(in(UART_IIR), UART_IIR_THRI);
		assert_int_equal(in(UART_IIR), UART_IIR_NO_INT);
		for (int i = 0; i < 16; i++)
			print_pattern(&printed);
	}
}

static void a_stalled_reader_holds_the_guest_back_and_loses_nothing(void **state)
{
	uint64_t printed = print_until_held_back(), seen = 0;

	(void)state;
	out(UART_IER, UART_IER_THRI);
	assert_loop_goes_quiet();
	assert_false(take_event(env.irq.fd));
	for (read_screen(&seen); seen < printed; read_screen(&seen))
		await_event();
	assert_true(take_event(env.irq.fd));
	assert_int_equal(in(UART_IIR), UART_IIR_THRI);
}

static void a_flood_that_ignores_the_status_is_dropped(void **state)
{
	uint64_t printed = print_until_held_back(), seen = 0, before;

	(void)state;
	for (uint64_t flood = printed; flood < printed + 200000;)
		print_pattern(&flood);
	do {
		before = seen;
		read_screen(&seen);
		serial_flush(serial, 1);
	} while (seen > before);
	assert_in_range(seen, printed, printed + 16);
}

static void a_departed_reader_does_not_hang_the_guest(void **state)
{
	(void)state;
	print_until_held_back();
	fd_close(&screen);
	await_status(UART_LSR_THRE);
	assert_loop_goes_quiet();
}

static void a_flush_sends_the_last_words_without_the_loop(void **state)
{
	uint64_t printed = 0, seen = 0;

	(void)state;
	while (printed < 100)
		print_pattern(&printed);
	serial_pause(serial);
	serial_flush(serial, monotonic_ns() + PATIENCE_NS);
	read_screen(&seen);
	assert_int_equal(seen, printed);
}

static void input_waits_for_the_guest_and_its_end_is_quiet(void **state)
{
	uint8_t typed[3000];

	(void)state;
	fill_pattern(typed, 0, sizeof(typed));
	assert_int_equal(fd_write_all(keyboard, typed, sizeof(typed)), 0);
	fd_close(&keyboard);
	assert_loop_goes_quiet();
	out(UART_FCR, UART_FCR_ENABLE_FIFO | UART_FCR_CLEAR_RCVR);
	out(UART_IER, UART_IER_RDI);
	await_status(UART_LSR_DR);
	assert_loop_goes_quiet();
	for (size_t done = 0; done < sizeof(typed);) {
		await_status(UART_LSR_DR);
		assert_true(take_event(env.irq.fd));
		assert_int_equal(in(UART_IIR)&0x0f, UART_IIR_RDI);
		while (in(UART_LSR)&UART_LSR_DR)
			assert_int_equal(in(UART_RX), typed[done++]);
	}
	assert_loop_goes_quiet();
	assert_false(in(UART_LSR)&UART_LSR_DR);
}

static void restore(const struct buf *saved)
{
	struct err err;

	create();
	take_event(env.irq.fd);
	assert_int_equal(serial_load(serial, buf_slice(saved), &err), 0);
	assert_false(take_event(env.irq.fd));
	serial_resume(serial);
}

static void a_restore_raises_the_interrupt_that_a_held_back_guest_awaits(void **state)
{
	SCOPED_BUF waiting = {0};
	SCOPED_BUF idle = {0};

	(void)state;
	print_until_held_back();
	out(UART_IER, UART_IER_THRI);
	serial_pause(serial);
	serial_save(serial, &waiting);
	restore(&waiting);
	assert_true(take_event(env.irq.fd));
	assert_int_equal(in(UART_IIR), UART_IIR_THRI);

	serial_pause(serial);
	serial_save(serial, &idle);
	restore(&idle);
	assert_false(take_event(env.irq.fd));
}

static void registers_and_unread_input_are_saved_and_damage_is_refused(void **state)
{
	SCOPED_BUF saved = {0};
	SCOPED_BUF oversized = {0};
	struct err err;

	(void)state;
	out(UART_SCR, 0x5a);
	out(UART_MCR, UART_MCR_RTS);
	assert_int_equal(fd_write_all(keyboard, "ab", 2), 0);
	await_status(UART_LSR_DR);
	assert_int_equal(in(UART_RX), 'a');
	serial_pause(serial);
	serial_save(serial, &saved);
	for (size_t len = 0; len < saved.len; len++)
		assert_int_equal(serial_load(serial, (struct slice){saved.data, len}, &err),
				 -EINVAL);
	put_bytes(&oversized, 9, (uint8_t[257]){0}, 257);
	buf_append(&oversized, saved.data, saved.len);
	assert_int_equal(serial_load(serial, buf_slice(&oversized), &err), -EINVAL);
	restore(&saved);
	assert_int_equal(in(UART_SCR), 0x5a);
	assert_int_equal(in(UART_RX), 'b');
}

static void *print_from_a_vcpu(void *total)
{
	for (uint64_t printed = 0; printed < *(uint64_t *)total;) {
		struct bus_access status = {UART_LSR, 1, false, 0}, byte = {UART_TX, 1, true, 0};

		serial_handle(serial, &status);
		if (status.value & UART_LSR_THRE) {
			fill_pattern(&byte.value, printed++, 1);
			serial_handle(serial, &byte);
		} else {
			sched_yield();
		}
	}
	return NULL;
}

static void a_vcpu_thread_wakes_the_sleeping_loop(void **state)
{
	uint64_t total = 100000, seen = 0;
	pthread_t vcpu;

	(void)state;
	pthread_create(&vcpu, NULL, print_from_a_vcpu, &total);
	for (; seen < total; read_screen(&seen))
		await_event();
	pthread_join(vcpu, NULL);
	assert_int_equal(seen, total);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(it_passes_a_drivers_probe_for_a_16550a),
		TEST(an_empty_transmitter_interrupts_once_for_each_burst),
		TEST(a_stalled_reader_holds_the_guest_back_and_loses_nothing),
		TEST(a_flood_that_ignores_the_status_is_dropped),
		TEST(a_departed_reader_does_not_hang_the_guest),
		TEST(a_flush_sends_the_last_words_without_the_loop),
		TEST(input_waits_for_the_guest_and_its_end_is_quiet),
		TEST(a_restore_raises_the_interrupt_that_a_held_back_guest_awaits),
		TEST(registers_and_unread_input_are_saved_and_damage_is_refused),
		TEST(a_vcpu_thread_wakes_the_sleeping_loop),
	};

	return run_on_backends(tests, ARRAY_LEN(tests));
}
