#include <linux/serial_reg.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include "devices/serial.h"
#include "tests/fuzz/fuzz.h"

enum {
	STEP_ACCESS = 1, /* u8 register, u8 write, u8 value, u16 repeats */
	STEP_TYPE,       /* bytes for the guest */
	STEP_RUN,
	STEP_READ_OUTPUT,
	STEP_HANG_UP,
	STEP_CHECKPOINT,
	STEP_LOAD, /* a saved state */
};

static struct serial_env env;
static struct buf last_saved;

static void access_register(struct serial *serial, struct slice args)
{
	struct bus_access access = {.offset = take(&args, 1) % SERIAL_REGISTERS, .width = 1};

	access.write = take(&args, 1) & 1;
	access.value = take(&args, 1);
	loop_unlock(env.loop);
	for (unsigned left = take(&args, 2) % (9 * KIB) + 1; left; left--)
		serial_handle(serial, &access);
	loop_lock(env.loop);
	check(access.value <= UINT8_MAX);
}

static void load(struct serial *serial, const struct slice *state)
{
	struct err err;

	serial_pause(serial);
	last_saved.len = 0;
	serial_save(serial, &last_saved);
	check(!serial_load(serial, state ? *state : buf_slice(&last_saved), &err) || state);
	serial_resume(serial);
}

static void take_step(struct serial *serial, int *console, struct field step)
{
	if (step.tag == STEP_ACCESS) {
		access_register(serial, step.value);
	} else if (step.tag == STEP_TYPE) {
		send_some(*console, step.value);
	} else if (step.tag == STEP_RUN) {
		serial_resume(serial); /* does what the timer would, with no wait */
		loop_run_once(env.loop, LOOP_NO_SLEEP);
	} else if (step.tag == STEP_READ_OUTPUT) {
		serial_flush(serial, LOOP_NO_SLEEP);
		receive_all(*console, NULL);
	} else if (step.tag == STEP_HANG_UP) {
		fd_close(console);
	} else if (step.tag == STEP_CHECKPOINT || step.tag == STEP_LOAD) {
		load(serial, step.tag == STEP_LOAD ? &step.value : NULL);
	}
}

void fuzz_one(struct slice input)
{
	struct serial *serial;
	struct err err;
	int pair[2];

	if (!env.loop) {
		check(!loop_create_on(&env.loop, LOOP_ON_EPOLL, 1, &err));
		env.irq.fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
	}
	socket_pair(pair);
	/* Small, so that output soon has to wait for its reader. */
	setsockopt(pair[1], SOL_SOCKET, SO_SNDBUF, &(int){1}, sizeof(int));
	env.input_fd = env.output_fd = pair[1];
	check(!serial_create(&serial, &env, &err));
	serial_resume(serial);
	for (struct field step; field_next(&input, &step);)
		take_step(serial, &pair[0], step);
	serial_destroy(serial);
	fd_close(&pair[0]);
	fd_close(&pair[1]);
}

static void put_access(struct buf *script, uint8_t offset, bool write, uint8_t value)
{
	put_bytes(script, STEP_ACCESS, (uint8_t[]){offset, write, value, 0, 0}, 5);
}

void fuzz_seeds(void)
{
	struct buf script = {0};

	put_access(&script, UART_IER, true, UART_IER_RDI | UART_IER_THRI);
	put_access(&script, UART_TX, true, 'a');
	put_str(&script, STEP_TYPE, "input");
	put_bytes(&script, STEP_RUN, "", 0);
	put_access(&script, UART_IIR, false, 0);
	put_access(&script, UART_RX, false, 0);
	put_bytes(&script, STEP_READ_OUTPUT, "", 0);
	put_access(&script, UART_MCR, true, UART_MCR_LOOP);
	put_bytes(&script, STEP_CHECKPOINT, "", 0);
	fuzz_one(buf_slice(&script));
	put_bytes(&script, STEP_LOAD, last_saved.data, last_saved.len);
	put_access(&script, UART_TX, true, 'b');
	seed_add(&script);
}
