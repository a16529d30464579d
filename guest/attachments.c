#include "guest/attachments.h"

#include <sys/mount.h>
#include <sys/stat.h>

#include "guest/path.h"

static int make_mount_point(const char *path)
{
	int rc = agent_make_parents(path, AGENT_OWNER_UNCHANGED);

	if (!rc)
		rc = agent_make_directory(path, 0755, AGENT_OWNER_UNCHANGED);
	return rc == -EEXIST ? 0 : rc;
}

static int mount_unless_shown(const char *device, const char *path)
{
	struct stat disk, shown;

	if (stat(device, &disk) || stat(path, &shown))
		return -errno;
	if (shown.st_dev == disk.st_rdev)
		return 0;
	return mount(device, path, "ext4", MS_RDONLY | MS_NOSUID | MS_NODEV,
		     "no_prefetch_block_bitmaps")
		       ? -errno
		       : 0;
}

static int mount_all(const struct agent_attachments *attachments, bool is_first, struct err *err)
{
	struct slice rest = buf_slice(&attachments->paths), value;
	char device[] = "/dev/vdb"; /* the root is the first */

	for (; field_next_tagged(&rest, TAG_MOUNT, &value); device[sizeof(device) - 2]++) {
		const char *path = value_str(value);
		int rc = is_first ? make_mount_point(path) : 0;

		if (!rc)
			rc = mount_unless_shown(device, path);
		/* Root may have taken it away since, and the sandbox must still wake. */
		if (rc && (is_first || (rc != -ENOENT && rc != -ENOTDIR)))
			return err_sys(err, rc, "cannot mount an attached image on %s", path);
	}
	return 0;
}

int agent_attachments_mount(struct agent_attachments *attachments, const struct fields *request,
			    struct err *err)
{
	struct slice rest = request->all, value;

	attachments->paths.len = 0;
	while (field_next_tagged(&rest, TAG_MOUNT, &value))
		put_bytes(&attachments->paths, TAG_MOUNT, value.data, value.len);
	return attachments->paths.failed ? err_sys(err, ENOMEM, "cannot mount the attached images")
					 : mount_all(attachments, true, err);
}

int agent_attachments_renew(const struct agent_attachments *attachments, struct err *err)
{
	return mount_all(attachments, false, err);
}
