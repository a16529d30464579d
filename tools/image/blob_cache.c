#include "tools/image/blob_cache.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "vmm/base/fd.h"

#define CHUNK_BYTES (128 * KIB)

int blob_create(const struct store *store, struct err *err)
{
	int fd = openat(store->dir, ".", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);

	return fd < 0 ? err_sys(err, errno, "cannot create a file in %s", store->path) : fd;
}

int blob_verify(int fd, const struct oci_descriptor *blob, struct err *err)
{
	uint8_t chunk[CHUNK_BYTES];
	struct digest_check check;
	int rc = digest_check_init(&check, &blob->digest, err);

	for (uint64_t at = 0; !rc && at < blob->size; at += sizeof(chunk)) {
		size_t len = min_u64(sizeof(chunk), blob->size - at);

		if ((rc = fd_pread_all(fd, chunk, len, at)))
			rc = err_sys(err, rc, "cannot read the download");
		else
			digest_check_add(&check, chunk, len);
	}
	if (!rc)
		rc = digest_check_finish(&check, err);
	digest_check_fini(&check);
	return rc;
}

struct search {
	const struct store *store;
	const struct oci_descriptor *blob;
	int found;
};

static int open_if_good(void *context, const char *name)
{
	struct search *search = context;
	const char *dash = strchr(name, '-');
	struct err ignored; /* a damaged one is downloaded again */

	if (!dash || strcmp(dash + 1, search->blob->digest.text) != 0)
		return 0;

	SCOPED_FD fd = openat(search->store->dir, store_path(BLOBS_FOLDER, name).text,
			      O_RDONLY | O_CLOEXEC);

	if (fd < 0 || blob_verify(fd, search->blob, &ignored))
		return 0;
	search->found = fd_take(&fd);
	return 1;
}

int blob_cache_open(const struct store *store, const struct oci_descriptor *blob)
{
	struct search search = {store, blob, -ENOENT};

	store_each(store, BLOBS_FOLDER, open_if_good, &search);
	return search.found;
}

void blob_cache_keep(const struct store *store, uint64_t image_id,
		     const struct oci_descriptor *blob, int fd)
{
	char source[32], suffix[sizeof(blob->digest.text) + 1];

	snprintf(source, sizeof(source), "/proc/self/fd/%d", fd);
	snprintf(suffix, sizeof(suffix), "-%s", blob->digest.text);
	mkdirat(store->dir, BLOBS_FOLDER, 0700);
	ignore_failure(linkat(AT_FDCWD, source, store->dir,
			      store_id_path(BLOBS_FOLDER, image_id, suffix).text,
			      AT_SYMLINK_FOLLOW));
}
