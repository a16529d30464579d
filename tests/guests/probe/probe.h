/*
 * The probe guest: a stand-in for Linux and the agent that does its work in the CPU's user mode.
 * docs/benchmark.md says what it is for.
 */
#pragma once

#include "guest/protocol.h"

#define PROBE_MAX_REQUEST_BYTES 3584
#define PROBE_MAX_REPLY_BYTES 256

/* The architecture's folder */
extern volatile uint32_t *const vsock_registers;
extern const uint32_t default_pages;

void interrupt_enable(void);
void interrupt_end(void);

/* vsock.c. The guest calls the first once, and the second after every interrupt. */
void probe_start(void);
void probe_serve(void);

/* agent.c */

/* Appends the reply. Returns whether the connection takes another request. */
bool probe_answer(const struct frame *request, struct buf *out);
/* Adds one to a counter in each of the first `pages` pages, and returns the counters' sum. */
uint64_t probe_dirty(uint64_t pages);
