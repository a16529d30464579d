/* vmm-image: the part of `vmm image` that needs libarchive and libext2fs. */
#include <signal.h>

#include "tools/image/import_command.h"
#include "tools/image/pull.h"
#include "vmm/client/pull.h"

static int run(int argc, char **argv, struct err *err)
{
	if (argc > 1 && strcmp(argv[1], "import") == 0)
		return import_command(argc - 1, argv + 1, err);
	if (argc > 1 && strcmp(argv[1], "pull") == 0)
		return pull_command(argc - 2, argv + 2, err);
	if (argc == 3 && strcmp(argv[1], PULL_FOR_CLIENT) == 0)
		return pull_for_client(argv[2], err);
	return err_set(err, EINVAL, "vmm-image is run by vmm (see `vmm image --help`)");
}

int main(int argc, char **argv)
{
	struct err err;

	/* So that `ulimit -f` gives an error like any other. */
	signal(SIGXFSZ, SIG_IGN);
	return run(argc, argv, &err) < 0 ? err_report(&err) : 0;
}
