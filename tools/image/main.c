/* vmm-image: the part of `vmm image` that needs libarchive and libext2fs. */
#include <signal.h>

#include "tools/image/import_command.h"

static int run(int argc, char **argv, struct err *err)
{
	if (argc > 1 && strcmp(argv[1], "import") == 0)
		return import_command(argc - 1, argv + 1, err);
	return err_set(err, EINVAL, "vmm-image is run by vmm (see `vmm image --help`)");
}

int main(int argc, char **argv)
{
	struct err err;

	/* So that `ulimit -f` gives an error like any other. */
	signal(SIGXFSZ, SIG_IGN);
	return run(argc, argv, &err) < 0 ? err_report(&err) : 0;
}
