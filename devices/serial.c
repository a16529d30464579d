/*
 * A character from the guest costs a store into a buffer. The first of a burst also starts a short
 * timer, which is how a vCPU wakes the I/O thread, and the whole burst then goes out in one write.
 */
#include "devices/serial.h"

#include <linux/serial_reg.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "vmm/base/fields.h"

#define OUTPUT_BYTES 8192
#define INPUT_BYTES 256
/* What a driver may write each time it sees that the transmitter is empty. */
#define TRANSMIT_FIFO_BYTES 16
#define WAKE_DELAY_NS NS_PER_MS

#define IER_BITS 0x0f
#define MCR_BITS 0x1f
#define IIR_FIFOS_ENABLED 0xc0

#define STATE_FORMAT 1

/* Saved state. Output is not part of it: for the guest, that has been sent. */
enum {
	SERIAL_VERSION = 1,
	SERIAL_IER = 2,
	SERIAL_LCR = 3,
	SERIAL_MCR = 4,
	SERIAL_SCRATCH = 5,
	SERIAL_DIVISOR = 6, /* two bytes, low first */
	SERIAL_FIFOS_ENABLED = 7,
	SERIAL_EMPTY_UNREPORTED = 8,
	SERIAL_INPUT = 9, /* bytes that the guest has yet to read */
};

struct uart {
	uint8_t ier, lcr, mcr, scratch;
	uint8_t divisor[2];
	bool fifos_enabled;
	/* The guest is owed a "transmitter empty" interrupt, as soon as there is room. */
	bool empty_unreported;
	size_t input_next, input_end;
	uint8_t input[INPUT_BYTES];
};

struct serial {
	struct serial_env env;
	struct uart uart;
	bool paused, closing, line_high, timer_running, input_ended;
	struct loop_op timer, readable, writable;
	size_t output_len;
	uint8_t output[]; /* OUTPUT_BYTES, untouched until the guest prints */
};

static bool has_room(const struct serial *serial)
{
	return OUTPUT_BYTES - serial->output_len >= TRANSMIT_FIFO_BYTES;
}

static bool has_input(const struct uart *uart)
{
	return uart->input_next < uart->input_end;
}

static uint8_t interrupt_cause(const struct serial *serial)
{
	const struct uart *uart = &serial->uart;

	if (uart->ier & UART_IER_RDI && has_input(uart))
		return UART_IIR_RDI;
	if (uart->ier & UART_IER_THRI && uart->empty_unreported && has_room(serial))
		return UART_IIR_THRI;
	return UART_IIR_NO_INT;
}

static void update_line(struct serial *serial)
{
	bool high = !serial->paused && interrupt_cause(serial) != UART_IIR_NO_INT;

	if (high && !serial->line_high)
		irq_raise(serial->env.irq);
	serial->line_high = high;
}

/* A driver empties the receiver while it starts, so input waits until it shows that it listens. */
static bool wants_input(const struct serial *serial)
{
	const struct uart *uart = &serial->uart;

	return !serial->input_ended && !serial->paused && !has_input(uart) &&
	       !(uart->mcr & UART_MCR_LOOP) &&
	       (uart->ier & UART_IER_RDI || uart->mcr & UART_MCR_RTS);
}

static bool needs_input_watch(const struct serial *serial)
{
	return wants_input(serial) && !serial->readable.busy;
}

static bool needs_output_watch(const struct serial *serial)
{
	return serial->output_len && !serial->writable.busy;
}

static void write_output(struct serial *serial)
{
	if (!serial->output_len)
		return;

	ssize_t sent = write(serial->env.output_fd, serial->output, serial->output_len);

	if (sent < 0 && (errno == EAGAIN || errno == EINTR))
		return;
	/* With no reader left, output is dropped so that the guest does not hang. */
	if (sent < 0)
		sent = (ssize_t)serial->output_len;
	serial->output_len -= (size_t)sent;
	memmove(serial->output, serial->output + sent, serial->output_len);
}

/* What the I/O thread does after any event. */
static void settle(struct serial *serial)
{
	if (serial->closing)
		return;
	if (needs_output_watch(serial))
		write_output(serial);
	if (needs_output_watch(serial))
		loop_submit(serial->env.loop, &serial->writable);
	if (needs_input_watch(serial))
		loop_submit(serial->env.loop, &serial->readable);
	update_line(serial);
}

static void timer_expired(struct loop_op *op, int result)
{
	struct serial *serial = CONTAINER_OF(op, struct serial, timer);
	uint64_t expiries;

	if (serial->closing || result < 0)
		return;
	if (read(op->fd, &expiries, sizeof(expiries)) > 0)
		serial->timer_running = false;
	loop_submit(serial->env.loop, op);
	settle(serial);
}

static void became_writable(struct loop_op *op, int result)
{
	(void)result; /* the next write tells more */
	settle(CONTAINER_OF(op, struct serial, writable));
}

static void became_readable(struct loop_op *op, int result)
{
	struct serial *serial = CONTAINER_OF(op, struct serial, readable);
	struct uart *uart = &serial->uart;

	serial->input_ended = result < 0;
	if (wants_input(serial)) {
		ssize_t got = read(op->fd, uart->input, sizeof(uart->input));

		serial->input_ended = !got || (got < 0 && errno != EAGAIN && errno != EINTR);
		uart->input_next = 0;
		uart->input_end = got > 0 ? (size_t)got : 0;
	}
	settle(serial);
}

static void transmit(struct serial *serial, uint8_t byte)
{
	struct uart *uart = &serial->uart;

	uart->empty_unreported = true;
	if (!(uart->mcr & UART_MCR_LOOP)) {
		if (serial->output_len < OUTPUT_BYTES)
			serial->output[serial->output_len++] = byte;
		return;
	}
	if (!has_input(uart))
		uart->input_next = uart->input_end = 0;
	if (uart->input_end < INPUT_BYTES)
		uart->input[uart->input_end++] = byte;
}

static void write_register(struct serial *serial, uint64_t offset, uint8_t value)
{
	struct uart *uart = &serial->uart;

	switch (offset) {
	case UART_TX:
		transmit(serial, value);
		break;
	case UART_IER:
		if (value & ~uart->ier & UART_IER_THRI)
			uart->empty_unreported = true;
		uart->ier = value & IER_BITS;
		break;
	case UART_FCR:
		uart->fifos_enabled = value & UART_FCR_ENABLE_FIFO;
		if (value & UART_FCR_CLEAR_RCVR)
			uart->input_next = uart->input_end;
		break;
	case UART_LCR:
		uart->lcr = value;
		break;
	case UART_MCR:
		uart->mcr = value & MCR_BITS;
		break;
	case UART_SCR:
		uart->scratch = value;
		break;
	default:
		break;
	}
}

static uint8_t identify_interrupt(struct serial *serial)
{
	uint8_t cause = interrupt_cause(serial);

	if (cause == UART_IIR_THRI)
		serial->uart.empty_unreported = false;
	return cause | (serial->uart.fifos_enabled ? IIR_FIFOS_ENABLED : 0);
}

static uint8_t modem_status(uint8_t mcr)
{
	if (!(mcr & UART_MCR_LOOP))
		return UART_MSR_DCD | UART_MSR_DSR | UART_MSR_CTS;
	return (mcr & UART_MCR_DTR ? UART_MSR_DSR : 0) | (mcr & UART_MCR_RTS ? UART_MSR_CTS : 0) |
	       (mcr & UART_MCR_OUT1 ? UART_MSR_RI : 0) | (mcr & UART_MCR_OUT2 ? UART_MSR_DCD : 0);
}

static uint8_t read_register(struct serial *serial, uint64_t offset)
{
	struct uart *uart = &serial->uart;

	switch (offset) {
	case UART_RX:
		return has_input(uart) ? uart->input[uart->input_next++] : 0;
	case UART_IER:
		return uart->ier;
	case UART_IIR:
		return identify_interrupt(serial);
	case UART_LCR:
		return uart->lcr;
	case UART_MCR:
		return uart->mcr;
	case UART_LSR:
		return (has_input(uart) ? UART_LSR_DR : 0) |
		       (has_room(serial) ? UART_LSR_THRE | UART_LSR_TEMT : 0);
	case UART_MSR:
		return modem_status(uart->mcr);
	case UART_SCR:
		return uart->scratch;
	default:
		return 0;
	}
}

static void wake_io_thread(struct serial *serial)
{
	const struct itimerspec soon = {.it_value.tv_nsec = WAKE_DELAY_NS};

	serial->timer_running = !timerfd_settime(serial->timer.fd, 0, &soon, NULL);
}

void serial_handle(void *device, struct bus_access *access)
{
	struct serial *serial = device;
	struct uart *uart = &serial->uart;

	loop_lock(serial->env.loop);
	if (uart->lcr & UART_LCR_DLAB && access->offset <= UART_DLM) {
		if (access->write)
			uart->divisor[access->offset] = (uint8_t)access->value;
		else
			access->value = uart->divisor[access->offset];
	} else if (access->write) {
		write_register(serial, access->offset, (uint8_t)access->value);
	} else {
		access->value = read_register(serial, access->offset);
	}
	update_line(serial);
	if (!serial->timer_running && (needs_output_watch(serial) || needs_input_watch(serial)))
		wake_io_thread(serial);
	loop_unlock(serial->env.loop);
}

static struct loop_op watch(int fd, short events, loop_done_fn *done)
{
	return (struct loop_op){.kind = LOOP_POLL, .fd = fd, .events = events, .done = done};
}

int serial_create(struct serial **out, const struct serial_env *env, struct err *err)
{
	SCOPED_FD timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
	struct serial *serial = timer < 0 ? NULL : malloc(sizeof(*serial) + OUTPUT_BYTES);

	if (!serial)
		return err_sys(err, errno, "cannot create the serial port");
	*serial = (struct serial){
		.env = *env,
		/* 115200 baud, 8 bits. An early console divides by the divisor that it finds. */
		.uart = {.lcr = UART_LCR_WLEN8, .divisor = {1, 0}},
		.paused = true,
		.input_ended = env->input_fd < 0,
		.timer = watch(fd_take(&timer), POLLIN, timer_expired),
		.readable = watch(env->input_fd, POLLIN, became_readable),
		.writable = watch(env->output_fd, POLLOUT, became_writable),
	};
	loop_submit(env->loop, &serial->timer);
	*out = serial;
	return 0;
}

void serial_destroy(struct serial *serial)
{
	if (!serial)
		return;
	serial->paused = serial->closing = true;
	loop_cancel(serial->env.loop, &serial->timer);
	loop_cancel(serial->env.loop, &serial->readable);
	loop_cancel(serial->env.loop, &serial->writable);
	while (serial->timer.busy || serial->readable.busy || serial->writable.busy)
		loop_run_once(serial->env.loop, 0);
	fd_close(&serial->timer.fd);
	free(serial);
}

void serial_pause(struct serial *serial)
{
	serial->paused = true;
	serial->line_high = false; /* so that resuming repeats an edge that may have been lost */
}

void serial_resume(struct serial *serial)
{
	serial->paused = false;
	settle(serial);
}

void serial_flush(struct serial *serial, uint64_t deadline)
{
	do
		write_output(serial);
	while (serial->output_len && !fd_wait(serial->env.output_fd, POLLOUT, deadline));
	update_line(serial);
}

void serial_save(const struct serial *serial, struct buf *out)
{
	const struct uart *uart = &serial->uart;

	put_u64(out, SERIAL_VERSION, STATE_FORMAT);
	put_u64(out, SERIAL_IER, uart->ier);
	put_u64(out, SERIAL_LCR, uart->lcr);
	put_u64(out, SERIAL_MCR, uart->mcr);
	put_u64(out, SERIAL_SCRATCH, uart->scratch);
	put_bytes(out, SERIAL_DIVISOR, uart->divisor, sizeof(uart->divisor));
	put_u64(out, SERIAL_FIFOS_ENABLED, uart->fifos_enabled);
	put_u64(out, SERIAL_EMPTY_UNREPORTED, uart->empty_unreported);
	put_bytes(out, SERIAL_INPUT, uart->input + uart->input_next,
		  uart->input_end - uart->input_next);
}

int serial_load(struct serial *serial, struct slice state, struct err *err)
{
	struct fields in = fields_of(state);

	if (get_u64(&in, SERIAL_VERSION) > STATE_FORMAT)
		return err_set(err, ENOTSUP,
			       "cannot restore the serial port: its state is from a later release "
			       "(upgrade vmm)");

	struct slice input = get_bytes(&in, SERIAL_INPUT);
	struct uart uart = {
		.ier = get_u64_max(&in, SERIAL_IER, IER_BITS),
		.lcr = get_u64_max(&in, SERIAL_LCR, UINT8_MAX),
		.mcr = get_u64_max(&in, SERIAL_MCR, MCR_BITS),
		.scratch = get_u64_max(&in, SERIAL_SCRATCH, UINT8_MAX),
		.fifos_enabled = get_u64_max(&in, SERIAL_FIFOS_ENABLED, 1),
		.empty_unreported = get_u64_max(&in, SERIAL_EMPTY_UNREPORTED, 1),
		.input_end = input.len,
	};

	get_exact(&in, SERIAL_DIVISOR, uart.divisor, sizeof(uart.divisor));
	if (in.bad || input.len > INPUT_BYTES)
		return err_set(err, EINVAL, "cannot restore the serial port: its state is damaged");
	memcpy(uart.input, input.data, input.len);
	serial->uart = uart;
	return 0;
}
