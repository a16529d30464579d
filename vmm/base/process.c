#include "vmm/base/process.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "vmm/base/fd.h"

sigset_t process_block_termination(int how)
{
	sigset_t fatal;

	sigemptyset(&fatal);
	sigaddset(&fatal, SIGTERM);
	sigaddset(&fatal, SIGINT);
	sigaddset(&fatal, SIGHUP);
	sigprocmask(how, &fatal, NULL);
	return fatal;
}

int process_silence_streams(void)
{
	SCOPED_FD nowhere = open("/dev/null", O_RDWR | O_CLOEXEC);

	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
		if (nowhere < 0 || dup2(nowhere, fd) < 0)
			return -errno;
	return 0;
}
