/* The secrets' values, and the two TLS ends that a connection needs for them to be put in. */
#pragma once

#include "vmm/base/buf.h"
#include "vmm/base/err.h"

struct secrets;

/* Before the jail: opens the host's trusted roots, and does all else for which OpenSSL needs a
 * path. Slow work waits for the first connection that needs it. They last as long as the process.
 */
MUST_CHECK int secrets_create(struct secrets **secrets, struct err *err);
/* Both are records of vmm/net/settings.h. A failure changes nothing. */
MUST_CHECK int secrets_configure(struct secrets *secrets, struct slice settings,
				 struct slice grants, struct err *err);
