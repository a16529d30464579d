/* From the network's options, as people give them, to the settings of vmm/net/settings.h. */
#pragma once

#include "vmm/base/buf.h"
#include "vmm/base/err.h"

#define NET_FILE_MAX_BYTES (1 * MIB)

/* Each list ends with NULL. Any member may be NULL. */
struct net_options {
	const char *const *allow, *const *allow_files, *const *deny;
	const char *const *secrets, *const *headers, *const *ca_files;
	const char *ask, *dns, *tap;
};

/* Reads the files and finds the program, but no secret's value. No options give no settings. */
MUST_CHECK int net_options_read(const struct net_options *options, struct buf *settings,
				struct err *err);

/* Each of these appends to `settings`. This one takes a decoded file, and names it as `path`. */
MUST_CHECK int net_parse_allow_file(const char *path, struct slice text, struct buf *settings,
				    struct err *err);
/* NAME[=env:VAR|=file:PATH]@HOST[,HOST]... A message repeats nothing that could be a value. */
MUST_CHECK int net_parse_secret(const char *spec, struct buf *settings, struct err *err);
/* NAME(=env:VAR|=file:PATH)@HOST[,HOST]..., likewise. Each host gets a record. */
MUST_CHECK int net_parse_header(const char *spec, struct buf *settings, struct err *err);
/* Appends the certificates of a decoded PEM file to `pem`, as text, and nothing else of it. */
MUST_CHECK int net_parse_certificates(struct slice text, struct buf *pem, struct err *err);
