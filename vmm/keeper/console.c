#include "vmm/keeper/console.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "snapshot/sandbox_dir.h"
#include "vmm/base/fd.h"

#define PUMP_BYTES (64 * KIB)
#define TAIL_BYTES (16 * KIB)

void console_append(struct console_log *log, struct slice text)
{
	if (log->fd >= 0 && log->size + text.len > CONSOLE_FILE_BYTES) {
		log->files_dropped += !faccessat(log->folder, SANDBOX_OLD_CONSOLE, F_OK, 0);
		renameat(log->folder, SANDBOX_CONSOLE, log->folder, SANDBOX_OLD_CONSOLE);
		fd_close(&log->fd);
	}
	if (log->fd < 0) {
		log->fd = openat(log->folder, SANDBOX_CONSOLE,
				 O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
		log->size = log->fd < 0 ? 0 : (uint64_t)lseek(log->fd, 0, SEEK_END);
	}
	/* On a full disk the text is lost, which is better than stopping the guest. */
	if (log->fd >= 0 && log->size + text.len <= 2 * CONSOLE_FILE_BYTES &&
	    !fd_write_all(log->fd, text.data, text.len))
		log->size += text.len;
}

bool console_pump(struct console_log *log, int pipe)
{
	uint8_t text[PUMP_BYTES];
	ssize_t n = read(pipe, text, sizeof(text));

	if (n > 0)
		console_append(log, (struct slice){text, (size_t)n});
	return n > 0 || (n < 0 && (errno == EAGAIN || errno == EINTR));
}

void console_add_last_words(const struct console_log *log, struct err *err)
{
	static const char *const openings[] = {"vmm-agent: ", "Kernel panic - "};
	size_t len = min_u64(log->size, TAIL_BYTES);
	char tail[TAIL_BYTES + 1] = {0};

	if (log->fd < 0 || fd_pread_all(log->fd, tail, len, log->size - len))
		return;
	for (size_t i = 0; i < ARRAY_LEN(openings); i++) {
		const char *line = memmem(tail, len, openings[i], strlen(openings[i]));

		if (line) {
			err_format(err, 0, "%s: %.*s", err->text,
				   (int)min_u64(strcspn(line, "\r\n"), 200), line);
			return;
		}
	}
}
