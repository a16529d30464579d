/* Mounting the machine's read-only disks. For PID 1 of a guest only. */
#pragma once

#include "guest/protocol.h"

/* Starts as zeros. */
struct agent_attachments {
	struct buf paths; /* TAG_MOUNT fields, in the order of the disks */
};

/* Mounts the disks at the TAG_MOUNT paths of a checked AGENT_WAKE. */
MUST_CHECK int agent_attachments_mount(struct agent_attachments *attachments,
				       const struct fields *request, struct err *err);
/* Mounts again those that a new workspace has hidden. */
MUST_CHECK int agent_attachments_renew(const struct agent_attachments *attachments,
				       struct err *err);
