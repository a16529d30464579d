/* Which files differ between two states of a sandbox's root file system. */
#pragma once

#include "guest/protocol.h"
#include "vmm/client/dialer.h"

/* Host memory for one scan: enough for several million files. */
#define DIFF_SCAN_MAX_BYTES (512 * MIB)

struct diff_scan {
	struct buf entries; /* private to diff.c */
	size_t count;
};

/* Call diff_scan_free afterwards in every case. */
MUST_CHECK int diff_scan(const struct dialer *dialer, struct diff_scan *scan, struct err *err);
void diff_scan_free(struct diff_scan *scan);

enum diff_kind {
	DIFF_ADDED,
	DIFF_CHANGED,
	DIFF_REMOVED,
};

/* `path` is absolute and is the guest's raw bytes: escape it before printing it. */
typedef void diff_report_fn(void *context, enum diff_kind kind, const char *path,
			    enum agent_file_type type);

/*
 * Reports a directory before its contents, and those in byte order. A directory has changed only
 * if its own mode or owner has. Returns 0 or -ENOMEM.
 */
MUST_CHECK int diff_compare(const struct diff_scan *before, const struct diff_scan *after,
			    diff_report_fn *report, void *context);

/* "added", "changed" or "removed". */
const char *diff_kind_name(enum diff_kind kind);
/* "file", "directory", "symlink" and so on. */
const char *diff_type_name(enum agent_file_type type);
