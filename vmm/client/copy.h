/*
 * Copying files and trees, with their modes, modification times and links.
 *
 * The destination follows the rules of `cp -r`: an existing directory receives the source under
 * its own name, or only its contents if the source ends in "/."; anything else names the copy.
 * A source that is itself a symbolic link is followed.
 *
 * `user` may be NULL for the default user. It owns what is copied in, and a relative guest path
 * starts where its commands do, but its permissions limit nothing. Progress goes to stderr if that
 * is a terminal, and so does a warning if sockets or devices were left out.
 */
#pragma once

#include <limits.h>

#include "vmm/client/dialer.h"

MUST_CHECK int copy_to_guest(const struct dialer *dialer, const char *host_path,
			     const char *guest_path, const char *user, struct err *err);
/* Whatever the guest sends, this writes nothing outside the destination. */
MUST_CHECK int copy_from_guest(const struct dialer *dialer, const char *guest_path,
			       const char *host_path, const char *user, struct err *err);

/* The value of a --copy. */
struct copy_spec {
	char host[PATH_MAX];
	const char *guest; /* borrowed from the text */
	unsigned mode;     /* as for tree_send_with_mode */
};

/* Splits HOST:GUEST at its last colon, and checks that HOST can be read. */
MUST_CHECK int copy_spec_parse(const char *text, struct copy_spec *spec, struct err *err);
/*
 * By Docker's rules, and not those of `cp`: a folder's contents go into GUEST, whether or not that
 * exists. A file goes into GUEST if that is a folder or ends in "/". Missing parents are made.
 */
MUST_CHECK int copy_spec_send(const struct dialer *dialer, const struct copy_spec *spec,
			      const char *user, struct err *err);
