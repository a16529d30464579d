/*
 * Functions return 0 (or a count, or a descriptor) or a negative errno. Those that can explain
 * a failure also fill a struct err, which a main file prints once. A message gives the action,
 * the object, the cause and, in parentheses, the remedy.
 */
#pragma once

#include <errno.h>

#include "vmm/base/util.h"

/* The exit status of every program when vmm itself fails. */
#define EXIT_VMM_FAILED 125

struct err {
	char text[768];
};

void err_format(struct err *err, int cause, const char *format, ...) PRINTF_LIKE(3);
void err_format_prefix(struct err *err, const char *format, ...) PRINTF_LIKE(2);

/* Always negative, and visibly so to the compiler and the static analyser. */
static inline int err_code(int code)
{
	int negative = code > 0 ? -code : code;

	return negative < 0 ? negative : -EIO;
}

/* Sets the message and yields a negative errno. `code` may have either sign. */
#define err_set(err, code, ...)                                                                    \
	({                                                                                         \
		int set_code = err_code(code);                                                     \
		err_format(err, 0, __VA_ARGS__);                                                   \
		set_code;                                                                          \
	})

/* The same, with ": " and the description of `code` appended. */
#define err_sys(err, code, ...)                                                                    \
	({                                                                                         \
		int sys_code = err_code(code);                                                     \
		err_format(err, -sys_code, __VA_ARGS__);                                           \
		sys_code;                                                                          \
	})

/* Puts context and ": " before the message that a callee has set. */
#define err_wrap(err, code, ...)                                                                   \
	({                                                                                         \
		int wrap_code = err_code(code);                                                    \
		err_format_prefix(err, __VA_ARGS__);                                               \
		wrap_code;                                                                         \
	})

/* Drops a must-check result on purpose. Say why at the call. */
static inline void ignore_failure(int rc)
{
	(void)rc;
}

/* Prints "vmm: MESSAGE" as one harmless line on stderr, and returns EXIT_VMM_FAILED. */
int err_report(const struct err *err);
