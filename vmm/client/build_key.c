#include "vmm/client/build_key.h"

#include <fcntl.h>
#include <sha2.h>
#include <unistd.h>

#include "guest/tree.h"
#include "guest/walk.h"
#include "vmm/base/fd.h"

/* Everything goes in with its length, so that no two inputs run together. */
static void add_number(SHA2_CTX *hash, uint64_t number)
{
	uint8_t bytes[8];

	store_le64(bytes, number);
	SHA256Update(hash, bytes, sizeof(bytes));
}

static void add_bytes(SHA2_CTX *hash, const void *data, size_t len)
{
	add_number(hash, len);
	SHA256Update(hash, data, len);
}

static int add_content(SHA2_CTX *hash, int fd)
{
	uint8_t chunk[AGENT_CHUNK_BYTES];

	for (;;) {
		ssize_t len = read(fd, chunk, sizeof(chunk));

		if (len < 0)
			return -errno;
		add_bytes(hash, chunk, (size_t)len);
		if (!len)
			return 0;
	}
}

static int add_target(SHA2_CTX *hash, const struct tree_place *link)
{
	char target[PATH_MAX];
	ssize_t len = readlinkat(link->dir, link->name, target, sizeof(target));

	if (len < 0)
		return -errno;
	add_bytes(hash, target, (size_t)len);
	return 0;
}

static int add_place(void *hash, const struct tree_place *place, struct err *err)
{
	mode_t mode = place->file.st_mode;
	int rc = 0;

	add_number(hash, place->depth);
	add_number(hash, mode);
	add_bytes(hash, place->name, strlen(place->name));
	if (S_ISREG(mode)) {
		SCOPED_FD fd = openat(place->dir, place->name,
				      O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);

		rc = fd < 0 ? -errno : add_content(hash, fd);
	} else if (S_ISLNK(mode)) {
		rc = add_target(hash, place);
	}
	if (rc)
		return err_sys(err, rc, "cannot read %s", place->path);
	return S_ISDIR(mode) ? TREE_DESCEND : 0;
}

static int add_tree(SHA2_CTX *hash, const char *path, struct err *err)
{
	SCOPED_FD top = tree_open_source(path, err);
	struct stat file;

	if (top < 0)
		return top;
	if (fstat(top, &file))
		return err_sys(err, errno, "cannot read %s", path);
	add_number(hash, file.st_mode);
	if (S_ISDIR(file.st_mode))
		return tree_walk(top, path, &(struct tree_visitor){add_place, NULL, hash}, err);

	int rc = add_content(hash, top);

	return rc ? err_sys(err, rc, "cannot read %s", path) : 0;
}

int build_key_make(const struct buf *description, const char *tree, struct build_key *key,
		   struct err *err)
{
	char digits[SHA256_DIGEST_STRING_LENGTH];
	SHA2_CTX hash;

	if (description->failed)
		return err_sys(err, ENOMEM, "cannot describe the step");
	SHA256Init(&hash);
	add_bytes(&hash, description->data, description->len);

	int rc = tree ? add_tree(&hash, tree, err) : 0;

	SHA256End(&hash, digits);
	*(char *)mempcpy(key->text, digits, sizeof(key->text) - 1) = '\0';
	return rc;
}
