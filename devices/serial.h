/* A 16550A UART. Everything is for the I/O thread, except serial_handle. */
#pragma once

#include "vmm/base/buf.h"
#include "vmm/base/loop.h"
#include "vmm/hw/bus.h"
#include "vmm/hw/irq.h"

#define SERIAL_REGISTERS 8

struct serial;

/* All borrowed until serial_destroy. */
struct serial_env {
	struct loop *loop;
	struct irq_line irq;
	int output_fd; /* a non-blocking pipe; the process must ignore SIGPIPE */
	int input_fd;  /* a pipe or socket that nobody else reads, or -1 */
};

/* It starts paused. */
MUST_CHECK int serial_create(struct serial **out, const struct serial_env *env, struct err *err);
/* Runs the loop until the port's operations have ended. No vCPU may be running. Takes NULL. */
void serial_destroy(struct serial *serial);

/* The bus_handler_fn, for vCPU threads; `device` is the struct serial. */
void serial_handle(void *device, struct bus_access *access);

/* Takes no input and raises no interrupt. There is nothing to drain, and output keeps flowing. */
void serial_pause(struct serial *serial);
void serial_save(const struct serial *serial, struct buf *out);
/* For a paused port, new or used. State that is refused leaves it as it was. */
MUST_CHECK int serial_load(struct serial *serial, struct slice state, struct err *err);
/* Raises an owed interrupt, so the interrupt controller must be ready. */
void serial_resume(struct serial *serial);

/* Writes out all buffered output, waiting for the reader until `deadline` on monotonic_ns. */
void serial_flush(struct serial *serial, uint64_t deadline);
