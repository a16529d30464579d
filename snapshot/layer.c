#include "snapshot/layer.h"

#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include "vmm/base/fd.h"

#define LAST_WRITER_NS NS_PER_S
#define SUM_BYTES 4
#define SUM_CHUNK_BYTES (256 * KIB)

const uint8_t zero_page[PAGE_BYTES] __attribute__((aligned(64)));

int layer_create(const struct store *store, uint64_t id, struct err *err)
{
	int fd = openat(store->dir, store_id_path("layers", id, "").text,
			O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);

	return fd < 0 ? err_sys(err, errno, "cannot create a layer in %s", store->path) : fd;
}

int layer_open(const struct store *store, struct layer layer, struct err *err)
{
	struct store_path path = store_id_path("layers", layer.id, "");
	SCOPED_FD fd = openat(store->dir, path.text, O_RDONLY | O_CLOEXEC);
	struct stat status;

	if (fd < 0 && errno == ENOENT)
		return err_set(err, EBADMSG, "it is damaged: %s is missing", path.text);
	if (fd < 0 || fstat(fd, &status))
		return err_sys(err, errno, "cannot open %s/%s", store->path, path.text);
	if ((uint64_t)status.st_size / PAGE_BYTES != layer.pages)
		return err_set(err, EBADMSG, "it is damaged: %s has %lld bytes, not %llu",
			       path.text, (long long)status.st_size, layer.pages * PAGE_BYTES);
	return fd_take(&fd);
}

void layer_remove(const struct store *store, uint64_t id)
{
	unlinkat(store->dir, store_id_path("layers", id, ".sum").text, 0);
	unlinkat(store->dir, store_id_path("layers", id, "").text, 0);
}

/* io_uring may let go of a closed file a moment after its last operation has completed. */
static int take_read_lease(int fd)
{
	uint64_t deadline = monotonic_ns() + LAST_WRITER_NS;

	while (fcntl(fd, F_SETLEASE, F_RDLCK)) {
		if (errno != EAGAIN || monotonic_ns() >= deadline)
			return -1;
		usleep(100);
	}
	return 0;
}

int layer_seal(int read_only_fd, struct layer *layer, struct err *err)
{
	struct stat status;

	/* Breaking a lease sends a signal, and SIGIO would be fatal. */
	if (fcntl(read_only_fd, F_SETSIG, SIGURG) || take_read_lease(read_only_fd)) {
		if (errno == EAGAIN)
			return err_set(err, EBUSY,
				       "cannot seal a layer: it is still open for writing");
		return err_sys(err, errno,
			       "cannot take a read lease on a layer (keep VMM_HOME on a local file "
			       "system, with the sysctl fs.leases-enable=1)");
	}
	if (fcntl(read_only_fd, F_SETLEASE, F_UNLCK) || fstat(read_only_fd, &status))
		return err_sys(err, errno, "cannot seal a layer");
	layer->pages = (uint64_t)status.st_size / PAGE_BYTES;
	if (layer->pages > MAX_DISK / PAGE_BYTES)
		return err_sys(err, EFBIG, "cannot seal a layer");
	return 0;
}

int layer_write(int fd, uint64_t file_page, const uint8_t *data, uint64_t pages)
{
	for (uint64_t first = 0; first < pages;) {
		uint64_t end = first;

		while (end < pages && !page_is_zero(data + end * PAGE_BYTES))
			end++;

		int rc = fd_pwrite_all(fd, data + first * PAGE_BYTES, (end - first) * PAGE_BYTES,
				       (file_page + first) * PAGE_BYTES);

		if (rc)
			return rc;
		first = end + 1;
	}
	return 0;
}

/* A CRC-32 over each non-zero page and its number, so that holes and stored zeros sum alike. */
static int checksum(int fd, uint64_t pages, uint32_t *sum)
{
	SCOPED_BUF chunk = {0};
	uint64_t size = pages * PAGE_BYTES;

	*sum = 0;
	if (!buf_reserve(&chunk, SUM_CHUNK_BYTES))
		return -ENOMEM;
	for (uint64_t offset = 0; offset < size;) {
		off_t data = lseek(fd, (off_t)offset, SEEK_DATA);

		if (data < 0)
			return errno == ENXIO ? 0 : -errno;
		offset = min_u64((uint64_t)data / PAGE_BYTES * PAGE_BYTES, size);

		uint64_t len = min_u64(size - offset, SUM_CHUNK_BYTES);
		int rc = fd_pread_all(fd, chunk.data, len, offset);

		if (rc)
			return rc;
		for (uint64_t at = 0; at < len; at += PAGE_BYTES) {
			uint8_t number[8];

			if (page_is_zero(chunk.data + at))
				continue;
			store_le64(number, (offset + at) / PAGE_BYTES);
			*sum = (uint32_t)crc32(crc32(*sum, number, sizeof(number)), chunk.data + at,
					       PAGE_BYTES);
		}
		offset += len;
	}
	return 0;
}

static bool read_sum(const struct store *store, uint64_t id, uint32_t *sum)
{
	SCOPED_BUF bytes = {0};

	if (file_read(store->dir, store_id_path("layers", id, ".sum").text, &bytes, SUM_BYTES) ||
	    bytes.len != SUM_BYTES)
		return false;
	*sum = load_le32(bytes.data);
	return true;
}

static int write_sum(const struct store *store, uint64_t id, uint32_t sum)
{
	/* Not truncated: two processes that flush at once write the same bytes. */
	SCOPED_FD fd = openat(store->dir, store_id_path("layers", id, ".sum").text,
			      O_WRONLY | O_CREAT | O_DSYNC | O_CLOEXEC, 0600);
	uint8_t bytes[SUM_BYTES];

	store_le32(bytes, sum);
	return fd < 0 ? -errno : fd_pwrite_all(fd, bytes, sizeof(bytes), 0);
}

int layer_flush(const struct store *store, struct layer layer, struct err *err)
{
	uint32_t sum;

	/* The checksum is written after the flush, so it doubles as the record of one. */
	if (read_sum(store, layer.id, &sum))
		return 0;

	SCOPED_FD fd = layer_open(store, layer, err);

	if (fd < 0)
		return fd;

	int rc = checksum(fd, layer.pages, &sum);

	if (!rc)
		rc = fsync(fd) ? -errno : write_sum(store, layer.id, sum);
	return rc ? err_sys(err, rc, "cannot flush a layer in %s", store->path) : 0;
}

int layer_verify(const struct store *store, struct layer layer, struct err *err)
{
	SCOPED_FD fd = layer_open(store, layer, err);

	return fd < 0 ? fd : layer_verify_open(store, layer, fd, err);
}

int layer_verify_open(const struct store *store, struct layer layer, int fd, struct err *err)
{
	uint32_t recorded, actual;

	if (!read_sum(store, layer.id, &recorded))
		return 0;

	int rc = checksum(fd, layer.pages, &actual);

	if (rc)
		return err_sys(err, rc, "cannot read layers/%016" PRIx64, layer.id);
	if (actual != recorded)
		return err_set(err, EBADMSG,
			       "it is damaged: layers/%016" PRIx64 " fails its checksum", layer.id);
	return 0;
}
