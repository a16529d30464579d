/* An edge-triggered interrupt line: an eventfd that KVM watches, or that a test reads. */
#pragma once

#include "vmm/base/fd.h"

struct irq_line {
	int fd; /* borrowed */
};

/* Any thread. */
static inline void irq_raise(struct irq_line line)
{
	fd_signal(line.fd);
}
