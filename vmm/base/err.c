#include "vmm/base/err.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>

#include "vmm/base/text.h"

static const char *remedy_for(int cause)
{
	switch (cause) {
	case ENOSPC:
	case EDQUOT:
		return " (free some space on that disk)";
	case EMFILE:
		return " (raise the limit on open files: ulimit -n)";
	default:
		return "";
	}
}

void err_format(struct err *err, int cause, const char *format, ...)
{
	struct err made; /* an argument may be the old message */
	va_list args;

	va_start(args, format);
	vsnprintf(made.text, sizeof(made.text), format, args);
	va_end(args);
	if (cause) {
		const char *reason = strerror(cause);
		size_t used = strlen(made.text);

		snprintf(made.text + used, sizeof(made.text) - used, ": %c%s%s", tolower(reason[0]),
			 reason + 1, remedy_for(cause));
	}
	*err = made;
}

void err_format_prefix(struct err *err, const char *format, ...)
{
	struct err prefix;
	va_list args;

	va_start(args, format);
	vsnprintf(prefix.text, sizeof(prefix.text), format, args);
	va_end(args);
	err_format(err, 0, "%s: %s", prefix.text, err->text);
}

int err_report(const struct err *err)
{
	struct buf line = {0};

	text_escape(&line, slice_of_str(err->text), TEXT_ONE_LINE);
	fprintf(stderr, "vmm: %.*s\n", (int)line.len, line.data ? (char *)line.data : "");
	buf_free(&line);
	return EXIT_VMM_FAILED;
}
