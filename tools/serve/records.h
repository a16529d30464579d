/* The server's own state: small JSON objects in folders beneath SERVE_FOLDER. */
#pragma once

#include "tools/serve/server.h"
#include "vmm/base/fd.h"

#define RECORD_VERSION 1
#define RECORD_MAX_BYTES (2 * MIB)

/* Replaces one in one step. A `durable` one survives a power cut; any survives the server. */
MUST_CHECK int record_save(const struct server *server, const char *folder, const char *name,
			   json_t *record, bool durable, struct err *err);
void record_remove(const struct server *server, const char *folder, const char *name);

/* NULL if it is missing, damaged, or from a newer vmm. */
json_t *record_read(const struct server *server, const char *folder, const char *name);

/* Borrows `record`. A failure is reported, and the file is left alone. */
typedef int record_fn(struct server *server, const char *name, json_t *record, struct err *err);
/* Makes the folder if need be, and reads all that is in it. Only before the first request. */
MUST_CHECK int records_load(struct server *server, const char *folder, record_fn *take,
			    struct err *err);

/* `len` random hex digits, and a NUL. */
static inline void random_hex(char *text, size_t len)
{
	random_bytes(text, len);
	for (size_t i = 0; i < len; i++)
		text[i] = "0123456789abcdef"[text[i] & 15];
	text[len] = '\0';
}
