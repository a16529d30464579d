/* Putting the stateful Python interpreter into a guest; see docs/interpreter.md. */
#pragma once

#include "vmm/base/buf.h"
#include "vmm/client/dialer.h"

/* The files on the host, from the installation's root. */
#define INTERPRETER_TREE "lib/vmm/interpreter"

/* `py` in a guest: as part of its image, and as interpreter_add puts it there. */
#define INTERPRETER_ON_DISK "/usr/local/bin/py"
#define INTERPRETER_IN_MEMORY "/run/vmm/interpreter/bin/py"

/* Appends the start, ready and rehearsal commands of a warm template to an image's configuration,
 * which must have none. The image needs what interpreter_install copies. */
void interpreter_put_config(struct buf *config);

/* Copies `py` and its server into /usr/local. */
MUST_CHECK int interpreter_install(const struct dialer *dialer, struct err *err);
/* The same into the guest's memory. */
MUST_CHECK int interpreter_add(const struct dialer *dialer, struct err *err);

/*
 * Starts the server of `user` (NULL: the default one) unless it runs, and gives the guest's path of
 * `py` as a static string. An image without it gets the files in memory, so that its disk may be
 * read-only and stays unchanged. It needs python3, from 3.9.
 */
MUST_CHECK int interpreter_ensure(const struct dialer *dialer, const char *user,
				  const char **program, struct err *err);
