#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "vmm/cli/cli.h"
#include "vmm/client/install.h"
#include "vmm/keeper/keeper.h"

#define EXIT_GUEST_FAILED 1

static int open_input(const char *what, const char *path, struct err *err)
{
	int fd = open(path, O_RDONLY | O_CLOEXEC);

	return fd < 0 ? err_sys(err, errno, "cannot open the %s %s", what, path) : fd;
}

static int add_disk(struct plain_vm *vm, const char *path, struct err *err)
{
	struct stat status;

	if (vm->disk_count == MONITOR_MAX_DISKS)
		return err_set(err, E2BIG, "a VM takes at most %d disks", MONITOR_MAX_DISKS);
	if (stat(path, &status))
		return err_sys(err, errno, "cannot open the disk %s", path);
	if (!S_ISREG(status.st_mode) && !S_ISBLK(status.st_mode))
		return err_set(err, EINVAL, "the disk %s is neither a file nor a block device",
			       path);

	/* The mode counts for root too. */
	int fd = status.st_mode & 0222 ? open(path, O_RDWR | O_CLOEXEC) : -1;
	bool writable = fd >= 0;

	if (!writable && (fd = open_input("disk", path, err)) < 0)
		return fd;
	vm->disk[vm->disk_count].fd = fd;
	vm->disk[vm->disk_count++].writable = writable;
	if (flock(fd, (writable ? LOCK_EX : LOCK_SH) | LOCK_NB) && errno == EWOULDBLOCK)
		return err_set(err, EBUSY, "the disk %s is in use by another VM", path);
	return 0;
}

static int boot(struct client *client, const struct arguments *arguments, struct err *err)
{
	const struct sandbox_options *options = &arguments->sandbox;
	static struct guest_files installed;
	struct plain_vm vm = {
		.boot = {options->kernel,
			 arguments->cmdline ? arguments->cmdline : "",
			 -1,
			 {-1, -1},
			 options->cpu_baseline},
		.waived = options->policy.waived,
		.cpus = options->cpus ? options->cpus : DEFAULT_CPUS,
		.memory = options->memory ? options->memory : DEFAULT_MEMORY,
	};
	enum guest_end end;
	int rc = check_shape(vm.cpus, vm.memory, 0, err);

	(void)client;
	if (!rc && !options->kernel && !(rc = install_find_guest_files(NULL, &installed, err)))
		vm.boot.kernel_name = installed.kernel.text;
	if (!rc && (vm.boot.kernel_fd = open_input("kernel", vm.boot.kernel_name, err)) < 0)
		rc = vm.boot.kernel_fd;
	if (!rc && arguments->initrd &&
	    (vm.boot.initrd_fd[0] = open_input("initramfs", arguments->initrd, err)) < 0)
		rc = vm.boot.initrd_fd[0];
	for (size_t i = 0; !rc && i < arguments->disks.count; i++)
		rc = add_disk(&vm, arguments->disks.word[i], err);
	if (rc || (rc = keeper_run_plain(&vm, &end, err)))
		return rc;
	err_report(err);
	return end == GUEST_POWERED_OFF || end == GUEST_REBOOTED ? 0 : EXIT_GUEST_FAILED;
}

const struct command command_boot = {
	.name = "boot",
	.operands = "",
	.summary = "Boot a plain VM, with its serial console on this terminal",
	.details = "It has no agent and no snapshot. Ctrl-] switches it off. The exit status is 0 "
		   "after "
		   "a\npower-off or a reboot, and 1 after a panic or a crash.",
	.example = "vmm boot --kernel bzImage --disk root.ext4 --cmdline 'root=/dev/vda rw'",
	.options = OPTIONS_MACHINE | OPTIONS_BOOT,
	.needs_no_store = true,
	.run = boot,
};
