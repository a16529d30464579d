/* Seeing to it that a bucket holds the chunks of a manifest. */
#pragma once

#include "tools/remote/cut.h"
#include "tools/remote/intent.h"

struct sending {
	const struct cut *cut;
	const struct remote_manifest *remote; /* as cut_describe left it */
	struct transfer *transfer;
	struct intent *intent;
	bool verifies; /* it reads back what the bucket has, and replaces what is corrupt */
};

/* Adds to `lost` those that the bucket lacks and of which this host has only a part. */
MUST_CHECK int send_chunks(const struct sending *sending, struct chunk_table *lost,
			   struct err *err);
