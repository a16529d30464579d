/* vmm-image: the part of `vmm image` that needs libarchive and libext2fs. */
#include <signal.h>
#include <stdio.h>

#include "tools/image/import.h"
#include "vmm/client/image.h"

static const char help[] =
	"Usage: vmm image import SOURCE NAME\n"
	"\n"
	"Makes the image NAME from a root file system, and prints NAME. It replaces any image\n"
	"of that name. It needs no root and no KVM, and unpacks nothing on the host.\n"
	"\n"
	"SOURCE is a tar (plain, gzip, xz, zstd or bzip2), - for a tar on stdin, or a directory.\n"
	"In a directory that you own, your files become root's.\n"
	"\n"
	"Examples:\n"
	"  vmm image import rootfs.tar.gz debian\n"
	"  docker export $(docker create python:3-slim) | vmm image import - python\n";

static int fill_draft(const char *path, struct image_draft *draft, const char **arch,
		      struct err *err)
{
	struct source source;
	int rc = source_open(&source, path, err);

	if (rc == 0)
		rc = import_root(&source, draft->fd, arch, err);
	source_close(&source);
	if (rc < 0)
		return err_wrap(err, rc, "cannot import %.200s",
				strcmp(path, "-") ? path : "stdin");
	return 0;
}

static int import_into(struct store *store, const char *path, const char *name, struct err *err)
{
	struct image_draft draft;
	const char *arch = "";
	int rc = image_draft_begin(store, name, &draft, err);

	if (rc < 0)
		return rc;
	rc = fill_draft(path, &draft, &arch, err);
	if (rc == 0)
		rc = image_publish(store, &draft, name, arch, (struct slice){0}, err);
	image_draft_abandon(&draft);
	return rc;
}

static int import_command(const char *path, const char *name, struct err *err)
{
	struct store store;
	int rc = store_open(&store, err);

	if (rc < 0)
		return rc;
	rc = import_into(&store, path, name, err);
	store_close(&store);
	if (rc == 0 && (puts(name) < 0 || fflush(stdout) != 0))
		return err_sys(err, errno, "cannot write to stdout");
	return rc;
}

static int run(int argc, char **argv, struct err *err)
{
	for (int i = 1; i < argc; i++) {
		if (strcmp(argv[i], "--help") == 0 || strcmp(argv[i], "-h") == 0) {
			fputs(help, stdout);
			return 0;
		}
		if (argv[i][0] == '-' && argv[i][1])
			return err_set(err, EINVAL,
				       "unknown option %s (see `vmm image import --help`)",
				       argv[i]);
	}
	if (argc != 4 || strcmp(argv[1], "import") != 0)
		return err_set(err, EINVAL, "usage: vmm image import SOURCE NAME");
	return import_command(argv[2], argv[3], err);
}

int main(int argc, char **argv)
{
	struct err err;

	/* So that `ulimit -f` gives an error like any other. */
	signal(SIGXFSZ, SIG_IGN);
	return run(argc, argv, &err) < 0 ? err_report(&err) : 0;
}
