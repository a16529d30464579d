#include "snapshot/stamps.h"

#include <errno.h>
#include <sys/stat.h>

#include "vmm/base/fields.h"

enum {
	STAMP_PATH = 1,
	STAMP_SIZE = 2,
	STAMP_MODIFIED_NS = 3,
};

int stamps_add(struct buf *stamps, const char *path)
{
	struct stat status;

	if (stat(path, &status))
		return -errno;
	put_str(stamps, STAMP_PATH, path);
	put_u64(stamps, STAMP_SIZE, (uint64_t)status.st_size);
	put_u64(stamps, STAMP_MODIFIED_NS,
		(uint64_t)status.st_mtim.tv_sec * NS_PER_S + (uint64_t)status.st_mtim.tv_nsec);
	return 0;
}

bool stamps_are_current(struct slice stamps)
{
	SCOPED_BUF now = {0};
	struct slice rest = stamps;

	for (struct slice path; field_next_tagged(&rest, STAMP_PATH, &path);)
		if (!value_str(path) || stamps_add(&now, value_str(path)))
			return false;
	return now.len && now.len == stamps.len && !memcmp(now.data, stamps.data, now.len);
}
