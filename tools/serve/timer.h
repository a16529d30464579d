/* Acts on sandboxes whose time is up, and notices what has become of them behind the server's back.
 */
#pragma once

#include "vmm/base/err.h"

MUST_CHECK int timer_start(struct err *err);
