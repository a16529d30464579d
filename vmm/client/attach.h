/* --attach, from the command line to a list of attachments (snapshot/attachment.h). */
#pragma once

#include "snapshot/store.h"

/* `specs` are IMAGE:PATH, and end with NULL. Their order, and how a path is spelled, leave no
 * trace. */
MUST_CHECK int attach_parse(const char *const *specs, struct buf *list, struct err *err);
/* Makes the same list, with what each name stands for now. */
MUST_CHECK int attach_look_up(struct store *store, struct slice wanted, struct buf *list,
			      struct err *err);
/* Refuses anything but what the snapshot at `reference` has. */
MUST_CHECK int attach_check_snapshot(struct store *store, const char *reference,
				     struct slice wanted, struct err *err);
/* Tells lists apart, in the name of a template or a pool. */
uint64_t attach_checksum(struct slice list);
