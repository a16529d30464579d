#include "tools/image/pull.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include "snapshot/collect.h"
#include "snapshot/image_config.h"
#include "tools/image/blob_cache.h"
#include "tools/image/downloads.h"
#include "vmm/base/fd.h"
#include "vmm/base/text.h"

static const char help[] =
	"Usage: vmm image pull [--no-cache] REF [NAME]\n"
	"\n"
	"Makes the image NAME from a container image in a registry, and prints NAME, which by\n"
	"default is REF as it was typed. It replaces an image of that name, unless that is up to\n"
	"date. It needs no root and no KVM.\n"
	"\n"
	"REF is [HOST[:PORT]/]PATH[:TAG][@DIGEST], as for Docker. Credentials are those of\n"
	"docker login, in $DOCKER_CONFIG or ~/.docker. SSL_CERT_FILE names a private CA, and\n"
	"HTTPS_PROXY a proxy. Only a loopback registry may use plain HTTP.\n"
	"\n"
	"Options:\n"
	"      --no-cache  download even the layers that the store has from other pulls\n"
	"\n"
	"Examples:\n"
	"  vmm image pull python:3.12-slim python\n"
	"  vmm image pull 127.0.0.1:5000/team/app:1\n";

struct pull {
	const char *name;
	struct store store;
	struct registry registry;
	struct http_client client;
	struct oci_image image;
	struct downloads downloads;
};

static int open_blob(void *context, const struct oci_descriptor *blob, struct err *err)
{
	struct pull *pull = context;
	const struct download *layer = downloads_find(&pull->downloads, blob);
	SCOPED_FD fd =
		layer ? fcntl(layer->body.fd, F_DUPFD_CLOEXEC, 0) : blob_create(&pull->store, err);
	struct http_body body = {.fd = fd};

	if (layer && (fd < 0 || lseek(fd, 0, SEEK_SET)))
		return err_sys(err, errno, "cannot read the download");
	if (fd < 0)
		return fd;

	int rc = layer ? 0 : registry_fetch_blob(&pull->registry, &pull->client, blob, &body, err);

	return rc ? rc : fd_take(&fd);
}

static bool is_up_to_date(struct pull *pull)
{
	SCOPED_MANIFEST stored = {0};
	struct err ignored; /* a damaged one is replaced */

	if (store_load(&pull->store, store_path("images", pull->name).text, &stored, &ignored))
		return false;

	struct fields config = fields_of(buf_slice(&stored.config));

	return !strcmp(get_str_or(&config, CONFIG_DIGEST, ""), pull->image.digest.text);
}

static void keep_layers(struct pull *pull)
{
	uint64_t id = store_reference_id(&pull->store, store_path("images", pull->name).text);
	uint64_t downloaded = 0;
	size_t cached = 0;

	for (size_t i = 0; i < pull->downloads.count; i++) {
		const struct download *layer = &pull->downloads.item[i];

		blob_cache_keep(&pull->store, id, layer->blob, layer->body.fd);
		cached += layer->was_cached;
		downloaded += layer->was_cached ? 0 : layer->blob->size;
	}
	fprintf(stderr, "vmm: pulled %s (downloaded %s; %zu of %zu layers were cached)\n",
		pull->image.digest.text, format_size(downloaded).text, cached,
		pull->downloads.count);
}

static int update(struct pull *pull, struct err *err)
{
	const struct oci_blobs blobs = {open_blob, pull};
	SCOPED_BUF document = {0};
	int rc = registry_fetch_top(&pull->registry, &pull->client, &document, err);

	if (rc || (rc = oci_resolve(&blobs, buf_slice(&document), &pull->image, err)))
		return rc;
	if (is_up_to_date(pull)) {
		fprintf(stderr, "vmm: %s is up to date\n", pull->name);
		return 0;
	}

	bool replaces = store_reference_id(&pull->store, store_path("images", pull->name).text);

	rc = downloads_run(&pull->downloads, &pull->store, &pull->registry, &pull->image, err);
	if (rc || (rc = oci_import(&pull->store, pull->name, &pull->image, &blobs, err)))
		return rc;
	keep_layers(pull);
	if (replaces)
		store_collect_if_free(&pull->store);
	return 0;
}

/*
 * Pulls of one name take turns, so that the later ones find it up to date. That only saves work, so
 * this may fail, and collection may remove the file, as it does one that a killed pull left.
 */
static int await_turn(const struct pull *pull, const char *path)
{
	for (struct stat status;;) {
		SCOPED_FD fd = openat(pull->store.dir, path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);

		if (fd >= 0 && flock(fd, LOCK_EX | LOCK_NB))
			fprintf(stderr, "vmm: waiting for another pull of %s\n", pull->name);
		if (fd < 0 || flock(fd, LOCK_EX) || fstat(fd, &status))
			return -1;
		if (status.st_nlink)
			return fd_take(&fd);
	}
}

static int update_in_turn(struct pull *pull, struct err *err)
{
	uint64_t key = crc32_z(0, (const Bytef *)pull->name, strlen(pull->name));
	struct store_path path = store_id_path("manifests", key, ".pull");
	SCOPED_FD turn = await_turn(pull, path.text);
	int rc = update(pull, err);

	if (turn >= 0)
		unlinkat(pull->store.dir, path.text, 0);
	return rc;
}

static int pull_as(const char *reference, const char *name, bool ignores_cache, struct err *err)
{
	static struct pull pull;
	int rc = registry_init(&pull.registry, reference, err);

	if (rc || (rc = store_open(&pull.store, err)))
		return rc;
	pull.name = name;
	pull.downloads.ignores_cache = ignores_cache;
	signal(SIGPIPE, SIG_IGN);
	fd_raise_limit(); /* each layer stays open */
	if (!(rc = store_check_new_name(&pull.store, name, true, err)) &&
	    !(rc = http_client_init(&pull.client, err)) && (rc = update_in_turn(&pull, err)))
		err_format_prefix(err, "cannot pull %.210s", reference);
	downloads_fini(&pull.downloads);
	oci_image_fini(&pull.image);
	http_client_fini(&pull.client);
	store_close(&pull.store);
	registry_fini(&pull.registry);
	return rc;
}

int pull_command(int argc, char **argv, struct err *err)
{
	const char *operands[2];
	bool ignores_cache = false;
	size_t count = 0;

	for (int i = 0; i < argc; i++) {
		if (!strcmp(argv[i], "--help") || !strcmp(argv[i], "-h")) {
			fputs(help, stdout);
			return 0;
		}
		if (!strcmp(argv[i], "--no-cache"))
			ignores_cache = true;
		else if (argv[i][0] == '-')
			return err_set(err, EINVAL,
				       "unknown option %s (see `vmm image pull --help`)", argv[i]);
		else if (count++ < ARRAY_LEN(operands))
			operands[count - 1] = argv[i];
	}
	if (count != 1 && count != 2)
		return err_set(err, EINVAL, "usage: vmm image pull REF [NAME]");

	const char *name = operands[count - 1];
	int rc = pull_as(operands[0], name, ignores_cache, err);

	if (!rc && (puts(name) < 0 || fflush(stdout)))
		return err_sys(err, errno, "cannot write to stdout");
	return rc;
}

int pull_for_client(const char *reference, struct err *err)
{
	if (isatty(STDERR_FILENO))
		fprintf(stderr, "vmm: pulling %s\n", reference);
	if (pull_as(reference, reference, false, err) &&
	    (fputs(err->text, stdout) < 0 || fflush(stdout)))
		return -EPIPE;
	return 0;
}
