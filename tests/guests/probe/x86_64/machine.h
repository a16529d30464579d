/* The probe's use of the x86-64 machine. Assembly includes it too. */
#pragma once

#include "tools/bench/probe_layout.h"

#define SELECTOR_KERNEL_CODE 0x10
#define SELECTOR_USER_DATA 0x2b
#define SELECTOR_USER_CODE 0x33
#define SELECTOR_TASK 0x38

#define VSOCK_VECTOR 0x20
/* Where the floor's guest stores its result. Nothing is there, so the store is an exit. */
#define FLOOR_DOORBELL 0xd0000000
