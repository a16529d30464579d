/* The time until which this store's leased sandboxes may run. Only `vmm serve --store` moves it. */
#pragma once

#include "snapshot/store.h"

/* On CLOCK_BOOTTIME, in nanoseconds. It replaces the last in one step, and is not flushed. */
MUST_CHECK int host_lease_write(struct store *store, uint64_t until_ns, struct err *err);
/* 0 if there is none, or it is damaged, or from before the host's last boot. */
uint64_t host_lease_read(struct store *store);
/* -EHOSTUNREACH unless it is in force now. */
MUST_CHECK int host_lease_check(struct store *store, struct err *err);
MUST_CHECK int host_lease_missing(struct err *err);
