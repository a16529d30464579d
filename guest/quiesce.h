/* Bringing the machine to rest, for the snapshots of a build. For PID 1 of a guest only. */
#pragma once

#include "guest/protocol.h"

/* Kills every process and flushes the disk. TAG_READ_ONLY also leaves the file system clean. */
MUST_CHECK int agent_quiesce(struct fields *request, struct err *err);
