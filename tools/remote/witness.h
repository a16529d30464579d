/*
 * Asking a bucket about many chunks at once. A manifest that it still holds vouches for all that it
 * names, and each layer has a note of one that is likely to.
 */
#pragma once

#include "snapshot/store.h"
#include "tools/remote/transfer.h"

/* Notes that the manifest at `key` names the chunks of these layers. A failure costs only time. */
void witness_note(const struct store *store, const struct content *content, const struct s3 *bucket,
		  const char *key);

/*
 * Sets present[C] for those chunks of `remote` that a witness names. `content` has the same layers,
 * under their ids in the store. Call it once the intent has been announced.
 */
MUST_CHECK int witness_ask(const struct store *store, const struct content *content,
			   const struct remote_manifest *remote, struct transfer *transfer,
			   bool *present, struct err *err);
