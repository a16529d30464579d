/*
 * Namespaces do most of the work: one without a network, and one whose mounts are read-only, which
 * also stops chmod and the like. Landlock closes the ways out of them: the command can neither
 * mount nor reach into an unconfined process, with ptrace or through /proc/PID/root.
 */
#include "guest/scope.h"

#include <fcntl.h>
#include <link.h>
#include <sched.h>
#include <stddef.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/landlock.h>
#include <linux/seccomp.h>

#include "guest/boot.h"
#include "guest/request.h"
#include "vmm/base/fd.h"

/* Truncation is left to the mounts, since Landlock knows it only from Linux 6.2. */
#define ALL_WRITES                                                                                 \
	(LANDLOCK_ACCESS_FS_WRITE_FILE | LANDLOCK_ACCESS_FS_REMOVE_DIR |                           \
	 LANDLOCK_ACCESS_FS_REMOVE_FILE | LANDLOCK_ACCESS_FS_MAKE_CHAR |                           \
	 LANDLOCK_ACCESS_FS_MAKE_DIR | LANDLOCK_ACCESS_FS_MAKE_REG |                               \
	 LANDLOCK_ACCESS_FS_MAKE_SOCK | LANDLOCK_ACCESS_FS_MAKE_FIFO |                             \
	 LANDLOCK_ACCESS_FS_MAKE_BLOCK | LANDLOCK_ACCESS_FS_MAKE_SYM | LANDLOCK_ACCESS_FS_REFER)

/* Calls from here up belong to a second ABI that shares its architecture's number, as x32 does. */
#define FIRST_FOREIGN_CALL 0x40000000

#define LOAD(member) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, member))
#define SKIP(test, value, if_true, if_false) BPF_JUMP(BPF_JMP | (test), value, if_true, if_false)
#define FAIL(code) BPF_STMT(BPF_RET, SECCOMP_RET_ERRNO | (code))

extern const ElfW(Ehdr) __ehdr_start; // NOLINT(bugprone-reserved-identifier): from the linker

struct writable {
	size_t count;
	struct {
		int fd, mount_fd;
	} dirs[AGENT_MAX_SCOPE_PATHS];
	bool has_root;
};

/* vsock knows nothing of network namespaces. */
static int forbid_vsock(void)
{
	struct sock_filter filter[] = {
		LOAD(arch),
		SKIP(BPF_JEQ, __ehdr_start.e_machine | __AUDIT_ARCH_64BIT | __AUDIT_ARCH_LE, 1, 0),
		FAIL(ENOSYS),
		LOAD(nr),
		SKIP(BPF_JGE, FIRST_FOREIGN_CALL, 1, 0),
		/* A ring can make sockets without a system call. */
		SKIP(BPF_JEQ, SYS_io_uring_setup, 0, 1),
		FAIL(ENOSYS),
		SKIP(BPF_JEQ, SYS_socket, 0, 3),
		LOAD(args[0]),
		SKIP(BPF_JEQ, AF_VSOCK, 0, 1),
		FAIL(EAFNOSUPPORT),
		BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
	};
	struct sock_fprog program = {ARRAY_LEN(filter), filter};

	return prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) ? -errno : 0;
}

static int leave_network(struct err *err)
{
	int rc = unshare(CLONE_NEWNET) ? -errno : forbid_vsock();

	return rc ? err_sys(err, rc, "cannot take the network from the command")
		  : agent_raise_loopback(err);
}

static int open_writable(struct writable *all, struct slice rest, struct err *err)
{
	struct stat root, found;

	for (struct slice value; field_next_tagged(&rest, TAG_WRITABLE, &value); all->count++) {
		const char *path = value_str(value);
		int fd = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);

		if (fd < 0 || fstat(fd, &found) || stat("/", &root))
			return err_sys(err, errno, "cannot make the directory %s writable", path);
		all->dirs[all->count].fd = fd;
		all->has_root |= found.st_dev == root.st_dev && found.st_ino == root.st_ino;
	}
	return 0;
}

/* Copies of the writable trees are set aside while all else becomes read-only. */
static int freeze_other_mounts(struct writable *all)
{
	struct mount_attr frozen = {.attr_set = MOUNT_ATTR_RDONLY, .propagation = MS_PRIVATE};

	for (size_t i = 0; i < all->count; i++) {
		all->dirs[i].mount_fd = open_tree(all->dirs[i].fd, "",
						  AT_EMPTY_PATH | AT_RECURSIVE | OPEN_TREE_CLONE |
							  OPEN_TREE_CLOEXEC);
		if (all->dirs[i].mount_fd < 0)
			return -errno;
	}
	if (mount_setattr(AT_FDCWD, "/", AT_RECURSIVE, &frozen, sizeof(frozen)))
		return -errno;
	for (size_t i = 0; i < all->count; i++)
		if (move_mount(all->dirs[i].mount_fd, "", all->dirs[i].fd, "",
			       MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH))
			return -errno;
	return 0;
}

static int allow(int ruleset, int fd, uint64_t access)
{
	struct landlock_path_beneath_attr rule = {.allowed_access = access, .parent_fd = fd};

	return syscall(SYS_landlock_add_rule, ruleset, LANDLOCK_RULE_PATH_BENEATH, &rule, 0)
		       ? -errno
		       : 0;
}

static int allow_path(int ruleset, const char *path, uint64_t access)
{
	SCOPED_FD fd = open(path, O_PATH | O_CLOEXEC);

	return fd < 0 ? (errno == ENOENT ? 0 : -errno) : allow(ruleset, fd, access);
}

static int enter_landlock(const struct writable *all)
{
	static const char *const devices[] = {
		"/dev/null",    "/dev/zero", "/dev/full", "/dev/random",
		"/dev/urandom", "/dev/tty",  "/dev/ptmx", "/dev/pts",
	};
	struct landlock_ruleset_attr handled = {.handled_access_fs = ALL_WRITES};
	SCOPED_FD ruleset = (int)syscall(SYS_landlock_create_ruleset, &handled, sizeof(handled), 0);
	int rc = ruleset < 0 ? -errno : 0;

	if (!rc && !all->count)
		rc = allow_path(ruleset, "/", ALL_WRITES);
	for (size_t i = 0; !rc && i < all->count; i++)
		rc = allow(ruleset, all->dirs[i].fd, ALL_WRITES);
	for (size_t i = 0; !rc && i < ARRAY_LEN(devices); i++)
		rc = allow_path(ruleset, devices[i], LANDLOCK_ACCESS_FS_WRITE_FILE);
	return !rc && syscall(SYS_landlock_restrict_self, ruleset, 0) ? -errno : rc;
}

static int limit_writing(struct writable *all, struct fields *request, struct err *err)
{
	if (unshare(CLONE_NEWNS))
		return err_sys(err, errno, "cannot give the command a mount namespace");

	int rc = open_writable(all, request->all, err);

	if (rc || all->has_root)
		return rc;
	rc = freeze_other_mounts(all);
	return rc ? err_sys(err, rc, "cannot make the command's other directories read-only") : 0;
}

int agent_scope_enter(struct fields *request, struct err *err)
{
	struct writable writable = {0}; /* its descriptors close at execve */
	int rc = 0;

	if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
		return err_sys(err, errno, "cannot keep the command from gaining privileges");
	if (agent_flag(request, TAG_NO_NET))
		rc = leave_network(err);
	if (!rc && has_field(request, TAG_WRITABLE))
		rc = limit_writing(&writable, request, err);
	if (rc)
		return rc;
	rc = enter_landlock(&writable);
	return rc ? err_sys(err, rc,
			    "cannot confine the command with Landlock, which needs a guest kernel "
			    "from 5.19 that has it turned on")
		  : 0;
}
