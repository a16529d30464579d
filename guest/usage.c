#include "guest/usage.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/statvfs.h>

#include "vmm/base/fd.h"

#define MEMINFO_MAX_BYTES (64 * KIB)

static uint64_t bytes_after(const struct buf *meminfo, const char *label)
{
	const char *found = strstr((const char *)meminfo->data, label);

	return found ? strtoull(found + strlen(label), NULL, 10) * KIB : 0;
}

static void put_fill(struct buf *out, uint16_t tag, uint64_t total, uint64_t unused)
{
	size_t begun = put_begin(out, tag);

	put_u64(out, FILL_TOTAL, total);
	put_u64(out, FILL_USED, total - min_u64(unused, total));
	put_end(out, begun);
}

int agent_usage_put(struct buf *out, struct err *err)
{
	SCOPED_BUF meminfo = {0};
	struct statvfs root;
	int rc = file_read(AT_FDCWD, "/proc/meminfo", &meminfo, MEMINFO_MAX_BYTES);

	buf_append(&meminfo, "", 1);
	if (rc || meminfo.failed)
		return err_sys(err, rc ? rc : ENOMEM, "cannot read /proc/meminfo");
	if (statvfs("/", &root))
		return err_sys(err, errno, "cannot measure the root file system");

	size_t begun = frame_begin(out, FRAME_OK);

	put_fill(out, TAG_MEMORY_FILL, bytes_after(&meminfo, "MemTotal:"),
		 bytes_after(&meminfo, "MemAvailable:"));
	put_fill(out, TAG_DISK_FILL, (uint64_t)root.f_blocks * root.f_frsize,
		 (uint64_t)root.f_bfree * root.f_frsize);
	put_u64(out, TAG_CACHED_BYTES, bytes_after(&meminfo, "\nCached:"));
	frame_end(out, begun);
	return 0;
}
