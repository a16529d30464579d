/* Deadlines on things that may never answer: a guest, or a monitor that a guest has broken. */
#pragma once

#include <stdint.h>

#define DEADLINE_SCALE_VARIABLE "VMM_DEADLINE_SCALE"

/* `ms` times $VMM_DEADLINE_SCALE (default 1), for hosts that are very slow. */
uint64_t deadline_scaled_ms(uint64_t ms);
/* The monotonic_ns time that lies deadline_scaled_ms(ms) from now. */
uint64_t deadline_after_ms(uint64_t ms);
