/* Where the rest of this installation is: bin/ holds the programs, lib/vmm/ what guests boot. */
#pragma once

#include <limits.h>

#include "vmm/base/err.h"

struct file_path {
	char text[PATH_MAX];
};

/* `relative` is from the installation's root, such as "bin/vmm-image". */
MUST_CHECK int install_path(const char *relative, struct file_path *path, struct err *err);

/* 0 for a file that this user can run, or else a negative errno. */
MUST_CHECK int check_executable(const char *path);

struct found_path {
	const char *text;
};

/* The texts last until the next search. They are packed, since each page costs a start a fault. */
struct guest_files {
	struct found_path kernel;
	struct found_path modules; /* "" if the kernel comes with none */
	struct found_path agent;
};

/* The kernel that is `given` may be NULL for the lean one if that has been built, and otherwise the
 * stock one. */
MUST_CHECK int install_find_guest_files(const char *given, struct guest_files *files,
					struct err *err);
