#include "vmm/base/log.h"

#include <stdarg.h>
#include <stdio.h>

#define MESSAGES_PER_SOURCE 10

void log_limited(struct log_limit *limit, const char *format, ...)
{
	char text[256];
	va_list args;

	if (limit->printed >= MESSAGES_PER_SOURCE)
		return;
	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	fprintf(stderr, "vmm: %s%s\n", text,
		++limit->printed == MESSAGES_PER_SOURCE ? " (no more of these will be logged)"
							: "");
}
