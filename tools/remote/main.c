/* vmm-remote: the commands that talk to object storage, and so need libcurl. */
#include <malloc.h>
#include <signal.h>
#include <stdio.h>

#include "tools/remote/pull.h"
#include "tools/remote/push.h"
#include "tools/remote/upkeep.h"
#include "vmm/base/fd.h"

static const struct {
	const char *name;
	/* Takes the words after the name. Returns the exit status, or a negative errno. */
	int (*run)(char **argv, struct err *err);
} commands[] = {
	{"push", push_command}, {"pull", pull_command}, {"ls", ls_command},
	{"rm", rm_command},     {"gc", gc_command},
};

static int dispatch(char **argv, struct err *err)
{
	for (size_t i = 0; argv[0] && i < ARRAY_LEN(commands); i++)
		if (!strcmp(argv[0], commands[i].name))
			return commands[i].run(argv + 1, err);
	return err_set(err, EINVAL, "vmm-remote is run by vmm (see: vmm push --help)");
}

int main(int argc, char **argv)
{
	struct err err;

	if (argc < 1)
		return EXIT_VMM_FAILED;
	signal(SIGXFSZ, SIG_IGN); /* so that `ulimit -f` gives an error like any other */
	signal(SIGPIPE, SIG_IGN);
	fd_raise_limit(); /* layers stay open */
	/* Or each chunk's buffers would be mapped afresh, and faulted in page by page. */
	mallopt(M_MMAP_THRESHOLD, 4 * MIB);
	mallopt(M_TRIM_THRESHOLD, 16 * MIB);

	int status = dispatch(argv + 1, &err);

	if ((fflush(stdout) || ferror(stdout)) && status >= 0)
		status = err_sys(&err, errno, "cannot write the result");
	return status < 0 ? err_report(&err) : status;
}
