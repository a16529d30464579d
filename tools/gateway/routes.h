/* Routes, through netlink. */
#pragma once

#include "vmm/net/address.h"

/* Returns a socket for this thread's network namespace, which it keeps for life. */
MUST_CHECK int routes_open(void);
/* Makes every address of the guest's family local, except the guest's, which is behind `tap`. */
MUST_CHECK int routes_claim_all_but(int routes, const struct address *guest, unsigned tap);
/* Whether a packet for it would stay on this host. In doubt, yes. */
bool routes_is_own(int routes, const struct address *address);
