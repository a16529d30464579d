#include "guest/boot.h"

#include <dirent.h>
#include <fcntl.h>
#include <net/if.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include "guest/account.h"
#include "guest/sudo.h"
#include "vmm/base/fd.h"

#define ROOT_DEVICE "/dev/vda"
#define NEW_ROOT "/root"
#define ROOT_DEVICE_WAIT_MS 5000
#define EXT4_IOC_RESIZE_FS _IOW('f', 16, uint64_t)
#define INERT (MS_NOSUID | MS_NODEV | MS_NOEXEC)

static const struct mount_point {
	const char *type, *path;
	unsigned long flags;
	const char *options;
} mount_points[] = {
	{"devtmpfs", "/dev", MS_NOSUID, "mode=755"},
	{"proc", "/proc", INERT, NULL},
	{"sysfs", "/sys", INERT, NULL},
	{"devpts", "/dev/pts", MS_NOSUID | MS_NOEXEC, "gid=5,mode=620,ptmxmode=666"},
	/* Together these two cannot fill memory, which no OOM kill would get back. */
	{"tmpfs", "/dev/shm", MS_NOSUID | MS_NODEV, "mode=1777,size=50%"},
	{"tmpfs", "/run", MS_NOSUID | MS_NODEV, "mode=755,size=10%"},
	{"mqueue", "/dev/mqueue", INERT, NULL},
	{"cgroup2", AGENT_CGROUP_ROOT, INERT, "nsdelegate"},
};

static int mount_one(const struct mount_point *point, struct err *err)
{
	struct stat found;

	if (stat(point->path, &found) || !S_ISDIR(found.st_mode)) {
		unlink(point->path);
		mkdir(point->path, 0755);
	}
	if (mount(point->type, point->path, point->type, point->flags, point->options))
		return err_sys(err, errno, "cannot mount %s on %s", point->type, point->path);
	return 0;
}

/* The kernel leaves these closed if the initramfs has no console. */
static int open_standard_streams(struct err *err)
{
	int null = open("/dev/null", O_RDWR);

	if (null < 0)
		return err_sys(err, errno, "cannot open /dev/null");
	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
		dup2(null, fd);

	int console = open("/dev/console", O_WRONLY | O_NOCTTY);

	for (int fd = STDOUT_FILENO; console >= 0 && fd <= STDERR_FILENO; fd++)
		dup2(console, fd);
	fd_close_others(NULL, 0);
	return 0;
}

static int is_module(const struct dirent *entry)
{
	const char *suffix = strrchr(entry->d_name, '.');

	return suffix && !strcmp(suffix, ".ko");
}

static int load_module(int dir, const char *name, struct err *err)
{
	SCOPED_FD fd = openat(dir, name, O_RDONLY | O_CLOEXEC);

	/* ENODEV: a driver for something that this machine lacks. */
	if (fd < 0 || (syscall(SYS_finit_module, fd, "", 0) && errno != EEXIST && errno != ENODEV))
		return err_sys(err, errno, "cannot load the kernel module %s", name);
	unlinkat(dir, name, 0); /* the initramfs is never unmounted, so this frees it */
	return 0;
}

static int load_modules(struct err *err)
{
	SCOPED_FD dir = open("/modules", O_PATH | O_CLOEXEC);
	struct dirent **entries = NULL;
	int count = scandir("/modules", &entries, is_module, alphasort), rc = 0;

	for (int i = 0; i < count; i++) {
		rc = rc ? rc : load_module(dir, entries[i]->d_name, err);
		free(entries[i]);
	}
	free(entries);
	return rc;
}

/* An image is only as large as its files. The rest of the disk is this sandbox's free space. */
static int grow(const char *mount_point, uint64_t bytes, struct err *err)
{
	SCOPED_FD device = open(ROOT_DEVICE, O_RDONLY | O_CLOEXEC);
	SCOPED_FD root = open(mount_point, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	struct statfs info;

	for (int waited = 0;
	     lseek(device, 0, SEEK_END) < (off_t)bytes && waited < ROOT_DEVICE_WAIT_MS; waited++)
		usleep(1000);

	off_t found = lseek(device, 0, SEEK_END);

	if (found < (off_t)bytes || fstatfs(root, &info))
		return err_set(err, EIO, "cannot learn the new size of " ROOT_DEVICE);
	if (info.f_flags & ST_RDONLY)
		return 0; /* nothing could use the room */
	/*
	 * noinit_itable stops ext4's thread from zeroing inode tables in every clone. But while it
	 * is set, growth writes them all at once.
	 */
	if (mount(NULL, mount_point, NULL, MS_REMOUNT | MS_NOATIME, "init_itable") ||
	    ioctl(root, EXT4_IOC_RESIZE_FS, &(uint64_t){(uint64_t)(found / info.f_bsize)}) ||
	    mount(NULL, mount_point, NULL, MS_REMOUNT | MS_NOATIME, "noinit_itable"))
		return err_sys(err, errno,
			       "cannot grow the root file system to the size of its disk");
	return 0;
}

int agent_grow_root(uint64_t bytes, struct err *err)
{
	return grow("/", bytes, err);
}

static int switch_root(struct err *err)
{
	for (int waited = 0; access(ROOT_DEVICE, F_OK) && waited < ROOT_DEVICE_WAIT_MS; waited++)
		usleep(1000);
	mkdir(NEW_ROOT, 0755);
	if (mount(ROOT_DEVICE, NEW_ROOT, "ext4", MS_NOATIME, "no_prefetch_block_bitmaps"))
		return err_sys(err, errno, "cannot mount the image on " ROOT_DEVICE " as ext4");

	int rc = grow(NEW_ROOT, 0, err);

	if (rc)
		return rc;
	unlink("/init");
	/* After a plain chroot, the kernel would refuse pivot_root and user namespaces. */
	if (chdir(NEW_ROOT) || mount(".", "/", NULL, MS_MOVE, NULL) || chroot(".") || chdir("/"))
		return err_sys(err, errno, "cannot switch to the image's root");
	return 0;
}

static int furnish(struct err *err)
{
	static const char *const links[][2] = {
		{"/proc/self/fd", "/dev/fd"},
		{"/proc/self/fd/0", "/dev/stdin"},
		{"/proc/self/fd/1", "/dev/stdout"},
		{"/proc/self/fd/2", "/dev/stderr"},
	};
	/* devtmpfs opens null, zero, tty, ptmx and the like to everyone by itself. */
	static const char *const devices[] = {"/dev/vsock", "/dev/fuse", "/dev/net/tun"};
	static const char *const shared[] = {"/tmp", "/run/lock"};

	for (size_t i = 0; i < ARRAY_LEN(links); i++)
		if (symlink(links[i][0], links[i][1]))
			return err_sys(err, errno, "cannot make the link %s", links[i][1]);
	for (size_t i = 0; i < ARRAY_LEN(devices); i++)
		chmod(devices[i], 0666);
	for (size_t i = 0; i < ARRAY_LEN(shared); i++) {
		mkdir(shared[i], 0700);
		chmod(shared[i], 01777);
	}
	return 0;
}

int agent_raise_loopback(struct err *err)
{
	SCOPED_FD fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	struct ifreq request = {.ifr_name = "lo", .ifr_flags = IFF_UP};

	if (fd < 0 || ioctl(fd, SIOCSIFFLAGS, &request))
		return err_sys(err, errno, "cannot bring up the loopback interface");
	return 0;
}

int agent_boot(struct err *err)
{
	/* Ample for servers, but not so high that a loop over every descriptor takes seconds. */
	struct rlimit open_files = {.rlim_cur = 65536, .rlim_max = 1048576};
	int rc = mount_one(&mount_points[0], err);

	umask(022);
	if (!rc)
		rc = open_standard_streams(err);
	if (!rc)
		rc = load_modules(err);
	if (!rc)
		rc = switch_root(err);
	for (size_t i = 0; !rc && i < ARRAY_LEN(mount_points); i++)
		rc = mount_one(&mount_points[i], err);
	/* Counts a refused fork against the cgroup that tried. Before Linux 6.11 that is so anyway.
	 */
	if (!rc)
		mount(NULL, AGENT_CGROUP_ROOT, NULL, MS_REMOUNT | INERT,
		      "nsdelegate,pids_localevents");
	/* Again, so that commands find their stdin on a mount that they can see. */
	if (!rc)
		rc = open_standard_streams(err);
	if (!rc)
		rc = furnish(err);
	if (!rc)
		rc = agent_raise_loopback(err);
	if (!rc && setrlimit(RLIMIT_NOFILE, &open_files))
		rc = err_sys(err, errno, "cannot raise the limit on open files");
	if (!rc)
		rc = agent_sudo_grant(err);
	return rc ? rc : agent_accounts_prepare("/", err);
}

uint64_t agent_memory_ceiling(void)
{
	struct sysinfo info = {0};

	sysinfo(&info);

	uint64_t available = (uint64_t)(info.freeram + info.bufferram) * info.mem_unit;

	return available - min_u64(available / 4, 8 * MIB + available / 64);
}
