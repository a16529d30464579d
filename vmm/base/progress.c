#include "vmm/base/progress.h"

#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#define FIRST_REDRAW_NS (500 * NS_PER_MS)
#define REDRAW_NS (200 * NS_PER_MS)
#define LINE_EVERY_NS (5 * NS_PER_S)
#define ERASE_LINE "\r\033[K"

struct progress progress_begin(void)
{
	bool on_terminal = isatty(STDERR_FILENO);

	return (struct progress){on_terminal, false,
				 monotonic_ns() + (on_terminal ? FIRST_REDRAW_NS : LINE_EVERY_NS)};
}

bool progress_is_due(const struct progress *progress)
{
	return monotonic_ns() >= progress->due;
}

void progress_show(struct progress *progress, const char *format, ...)
{
	char text[256];
	va_list args;

	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	fprintf(stderr, progress->on_terminal ? ERASE_LINE "vmm: %s" : "vmm: %s\n", text);
	progress->line_shown = progress->on_terminal;
	progress->due = monotonic_ns() + (progress->on_terminal ? REDRAW_NS : LINE_EVERY_NS);
}

void progress_end(struct progress *progress)
{
	if (progress->line_shown)
		fputs(ERASE_LINE, stderr);
	progress->line_shown = false;
}
