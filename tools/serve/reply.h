/* What the files of the HTTP layer share about replies. */
#pragma once

#include <microhttpd.h>

#include "vmm/base/json.h"

/* Takes `value`. */
void append_json(struct buf *out, json_t *value);

/* The library's callback for a 101. `context` is the exchange. */
void upgrade_take_over(void *context, struct MHD_Connection *connection, void *request,
		       const char *early, size_t early_len, MHD_socket socket,
		       struct MHD_UpgradeResponseHandle *handle);
