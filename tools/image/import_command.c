#include "tools/image/import_command.h"

#include <fcntl.h>
#include <getopt.h>
#include <stdio.h>
#include <unistd.h>

#include "tools/image/import.h"
#include "tools/image/layout.h"
#include "vmm/base/fd.h"
#include "vmm/client/image.h"

#define SEE_HELP "(see `vmm image import --help`)"

static const char help[] =
	"Usage: vmm image import [--tag TAG] SOURCE NAME\n"
	"\n"
	"Makes the image NAME from a container image or a root file system, and prints NAME. It\n"
	"replaces any image of that name. It needs no root and no KVM, and unpacks nothing on\n"
	"the host.\n"
	"\n"
	"SOURCE is a directory, a tar (plain, gzip, xz, zstd or bzip2), or - for a tar on stdin.\n"
	"It holds an OCI layout, the output of `docker save`, or a root. In a root directory that\n"
	"you own, your files become root's.\n"
	"\n"
	"Options:\n"
	"  --tag TAG  the image to take from a source that holds several\n"
	"\n"
	"Examples:\n"
	"  docker save python:3-slim | vmm image import - python\n"
	"  vmm image import --tag v2 ./oci-layout app\n"
	"  vmm image import rootfs.tar.gz debian\n";

struct request {
	struct store store;
	const char *path, *name, *tag;
};

static int import_untagged(struct request *request, struct source *source, struct err *err)
{
	if (request->tag)
		return err_set(err, EINVAL, "it is a root, which has no tags (leave out --tag)");
	return import_root(&request->store, request->name, source, err);
}

static int import_directory(struct request *request, int fd, struct err *err)
{
	struct bundle bundle;
	struct source source;

	if (bundle_from_directory(&bundle, fd))
		return import_bundle(&request->store, request->name, &bundle, request->tag, err);

	int rc = source_open_directory(&source, request->path, err)
			 ?: import_untagged(request, &source, err);
	source_close(&source);
	return rc;
}

static int import_tar(struct request *request, int fd, int spool_fd, struct err *err)
{
	struct bundle bundle = {0};
	struct source source;
	int rc = source_open_tar(&source, fd, spool_fd, err)
			 ?: bundle_from_tar(&bundle, &source, err);

	if (rc > 0)
		rc = import_bundle(&request->store, request->name, &bundle, request->tag, err);
	else if (rc == 0)
		rc = source_rewind(&source, err) ?: import_untagged(request, &source, err);
	bundle_fini(&bundle);
	source_close(&source);
	return rc;
}

static int import_source(struct request *request, struct err *err)
{
	bool is_stdin = strcmp(request->path, "-") == 0;
	struct image_draft spool;
	struct stat status;

	/* A draft has no name, so nothing is left of it whatever happens. */
	int rc = image_draft_begin(&request->store, request->name, &spool, err);
	if (rc < 0)
		return rc;

	SCOPED_FD fd = is_stdin ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
				: open(request->path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
	if (fd < 0 || fstat(fd, &status) < 0)
		rc = err_sys(err, errno, "cannot open it");
	else if (S_ISDIR(status.st_mode) && !is_stdin)
		rc = import_directory(request, fd, err);
	else
		rc = import_tar(request, fd, spool.fd, err);
	image_draft_abandon(&spool);
	if (rc < 0)
		return err_wrap(err, rc, "cannot import %.200s",
				is_stdin ? "stdin" : request->path);
	return 0;
}

int import_command(int argc, char **argv, struct err *err)
{
	static const struct option options[] = {
		{"tag", required_argument, NULL, 't'}, {"help", no_argument, NULL, 'h'}, {0}};
	struct request request = {0};
	int option;

	while ((option = getopt_long(argc, argv, ":h", options, NULL)) == 't')
		request.tag = optarg;
	if (option == 'h') {
		fputs(help, stdout);
		return 0;
	}
	if (option == ':')
		return err_set(err, EINVAL, "--tag needs a value " SEE_HELP);
	if (option != -1 && optopt)
		return err_set(err, EINVAL, "unknown option -%c " SEE_HELP, optopt);
	if (option != -1)
		return err_set(err, EINVAL, "unknown option %s " SEE_HELP, argv[optind - 1]);
	if (argc - optind != 2)
		return err_set(err, EINVAL, "usage: vmm image import [--tag TAG] SOURCE NAME");
	request.path = argv[optind];
	request.name = argv[optind + 1];

	int rc = store_open(&request.store, err);
	if (rc < 0)
		return rc;
	rc = import_source(&request, err);
	store_close(&request.store);
	if (rc == 0 && (puts(request.name) < 0 || fflush(stdout) != 0))
		return err_sys(err, errno, "cannot write to stdout");
	return rc;
}
