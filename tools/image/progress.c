#include "tools/image/progress.h"

#include <stdio.h>
#include <unistd.h>

#include "vmm/base/text.h"

#define TERMINAL_INTERVAL_NS (200 * NS_PER_MS)
#define LOG_INTERVAL_NS (5 * NS_PER_S)
#define ERASE_LINE "\r\033[K"

static void schedule(struct progress *progress)
{
	progress->due =
		monotonic_ns() + (progress->on_terminal ? TERMINAL_INTERVAL_NS : LOG_INTERVAL_NS);
}

void progress_init(struct progress *progress)
{
	*progress = (struct progress){.on_terminal = isatty(STDERR_FILENO)};
	schedule(progress);
}

void progress_update(struct progress *progress, unsigned files, uint64_t bytes, int percent)
{
	char share[16] = "";

	if (monotonic_ns() < progress->due)
		return;
	if (percent >= 0)
		snprintf(share, sizeof(share), " (%d%%)", percent);
	fprintf(stderr, "%simporting: %u file%s, %s%s%s", progress->on_terminal ? ERASE_LINE : "",
		files, files == 1 ? "" : "s", format_size(bytes).text, share,
		progress->on_terminal ? "" : "\n");
	progress->line_shown = progress->on_terminal;
	schedule(progress);
}

void progress_fini(struct progress *progress)
{
	if (progress->line_shown)
		fputs(ERASE_LINE, stderr);
	progress->line_shown = false;
}
