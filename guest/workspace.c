#include "guest/workspace.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include "guest/identity.h"
#include "guest/path.h"
#include "vmm/base/fd.h"

/* Out of the users' reach, or they could write under the overlays, past a protected file. */
#define STORAGE AGENT_PRIVATE_FOLDER "/workspace"
/* With /dev/shm and /run full too, there is still memory to run the command that cleans up. */
#define SHARE_OF_MEMORY 4
/* The size of a tmpfs does not count inodes, and with the overlay's each takes about 2 KiB. */
#define MEMORY_PER_INODE (32 * KIB)

static int freeze_root(struct err *err)
{
	struct statvfs root;

	if (!statvfs("/", &root) && (root.f_flag & ST_RDONLY))
		return 0;
	/* The last chance, for an image that lacks it. */
	if (!agent_make_parents("/var/tmp", AGENT_OWNER_UNCHANGED))
		agent_make_directory("/var/tmp", 01777, AGENT_OWNER_UNCHANGED);
	/* The file system and not just this mount, of which other namespaces may have copies. */
	if (!mount(NULL, "/", NULL, MS_REMOUNT | MS_RDONLY | MS_NOATIME, NULL))
		return 0;
	if (errno == EBUSY)
		return err_set(err, EBUSY,
			       "cannot make the root read-only: a process holds a file that it is "
			       "writing or has removed (end it before taking the snapshot)");
	return err_sys(err, errno, "cannot make the root read-only");
}

static int mount_storage(void)
{
	struct sysinfo info = {0};
	char options[96];

	if (mkdir(STORAGE, 0700))
		return errno == EEXIST ? 0 : -errno;
	sysinfo(&info);

	uint64_t memory = (uint64_t)info.totalram * info.mem_unit;

	snprintf(options, sizeof(options), "mode=700,size=%" PRIu64 ",nr_inodes=%" PRIu64,
		 memory / SHARE_OF_MEMORY, (uint64_t)(memory / MEMORY_PER_INODE));

	int rc = mount("workspace", STORAGE, "tmpfs", MS_NOSUID | MS_NODEV, options) ? -errno : 0;

	if (rc)
		rmdir(STORAGE);
	return rc;
}

static int mount_overlay(int lower, const struct stat *original, const char *path)
{
	char upper[] = STORAGE "/upper-XXXXXX", work[] = STORAGE "/work-XXXXXX", options[256];

	/* The overlay's top directory takes its owner and mode from the upper one. */
	if (!mkdtemp(upper) || !mkdtemp(work) || chown(upper, original->st_uid, original->st_gid) ||
	    chmod(upper, original->st_mode & 07777))
		return -errno;
	/* Without redirect_dir, a directory that came from the disk could not be renamed. */
	snprintf(options, sizeof(options),
		 "lowerdir=/proc/self/fd/%d,upperdir=%s,workdir=%s,redirect_dir=on", lower, upper,
		 work);
	return mount("workspace", path, "overlay", MS_NOSUID | MS_NODEV | MS_NOATIME, options)
		       ? -errno
		       : 0;
}

/* Returns whether that was a change. */
static int make_writable(const char *path, struct err *err)
{
	SCOPED_FD dir = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
	struct stat root, found;

	if (dir < 0 && (errno == ENOENT || errno == ENOTDIR))
		return 0;
	if (dir < 0 || fstat(dir, &found) || stat("/", &root))
		return err_sys(err, errno, "cannot make a workspace of %s", path);
	/* It is one already; or it is the root, as the home of a user who has none. */
	if (found.st_dev != root.st_dev || found.st_ino == root.st_ino)
		return 0;

	int rc = mount_storage();

	if (!rc)
		rc = mount_overlay(dir, &found, path);
	return rc ? err_sys(err, rc, "cannot make a workspace of %s with tmpfs and overlayfs", path)
		  : 1;
}

int agent_workspace_enforce(const char *home, struct err *err)
{
	const char *const paths[] = {"/tmp", "/var/tmp", home};
	int rc = freeze_root(err), count = 0;

	for (size_t i = 0; rc >= 0 && i < ARRAY_LEN(paths); i++) {
		rc = make_writable(paths[i], err);
		count += rc > 0;
	}
	return rc < 0 ? rc : count;
}
