/* The network's peer: QEMU's microvm, with the same kernel and image, and user-mode networking. */
#include <fcntl.h>
#include <inttypes.h>
#include <net/if.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tools/bench/peer.h"
#include "vmm/base/fd.h"
#include "vmm/base/text.h"

#define QEMU "qemu-system-x86_64"
#define SECTOR_BYTES 512
#define CONSOLE_MAX_BYTES (16 * MIB)
#define RUN_NS (600 * NS_PER_S) /* as for a command of vmm run */
#define LAST_WORDS "vmm-bench: the script's status is "

/* The second disk is the script. */
static const char cmdline[] = "console=ttyS0 quiet reboot=t panic=-1 pci=off tsc=nowatchdog "
			      "no_timer_check swiotlb=noforce root=/dev/vda ro init=/bin/sh "
			      "-- /dev/vdb";

static const char prologue[] = "export PATH=/usr/sbin:/usr/bin:/sbin:/bin\n"
			       "(set -e\n"
			       "ip address add 10.0.2.15/24 dev eth0\n"
			       "ip link set eth0 up\n";

/* Init must not end, or the console's last lines could be lost. */
static const char epilogue[] = "\n)\n"
			       "echo \"" LAST_WORDS "$?.\"\n"
			       "sleep 1000\n";

struct machine {
	struct guest_files files;
	int root, script;
	uint64_t memory;
};

int open_raw_image(struct bench *bench, struct err *err)
{
	struct store *store = &bench->client.store;
	SCOPED_MANIFEST image = {0};
	int rc = store_check_name("image", bench->image, err);

	if (rc || (rc = store_read(store, store_path("images", bench->image).text, &image, err)))
		return err_wrap(err, rc, "a peer needs an image");

	const struct content *content = &image.content;

	if (content->layer_count != 1 || content->layer[0].pages != content->map[SPACE_DISK].pages)
		return err_set(err, EINVAL, "the image is not one plain file, which a peer needs");

	int fd = openat(store->dir, store_id_path("layers", content->layer[0].id, "").text,
			O_RDONLY | O_CLOEXEC);

	return fd < 0 ? err_sys(err, errno, "cannot open the image") : fd;
}

static int make_script_disk(const char *script, struct err *err)
{
	SCOPED_FD disk = memfd_create("script", MFD_CLOEXEC);
	SCOPED_BUF text = {0};

	buf_printf(&text, "%s%s%s", prologue, script, epilogue);
	while (!text.failed && text.len % SECTOR_BYTES)
		buf_printf(&text, "\n");
	if (disk < 0 || text.failed || fd_write_all(disk, text.data, text.len))
		return err_sys(err, errno, "cannot make QEMU's script");
	return fd_take(&disk);
}

/* The user-mode network reaches all that QEMU can, so QEMU gets a loopback and nothing else. */
static int leave_the_network(struct err *err)
{
	struct ifreq loopback = {.ifr_name = "lo", .ifr_flags = IFF_UP};

	if (unshare(CLONE_NEWNET | (geteuid() ? CLONE_NEWUSER : 0)))
		return err_sys(err, errno, "cannot make a network namespace for QEMU");

	SCOPED_FD any = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);

	if (any < 0 || ioctl(any, SIOCSIFFLAGS, &loopback))
		return err_sys(err, errno, "cannot bring up QEMU's loopback");
	return 0;
}

static int exec_qemu(const struct bench *bench, const struct machine *machine, struct err *err)
{
	static const char drive[] = "if=none,format=raw,readonly=on,file.locking=off";
	char memory[32], root[128], script[128];

	snprintf(memory, sizeof(memory), "%" PRIu64 "B", machine->memory);
	/* dup clears close-on-exec. */
	snprintf(root, sizeof(root), "%s,id=root,file=/dev/fd/%d", drive, dup(machine->root));
	snprintf(script, sizeof(script), "%s,id=script,file=/dev/fd/%d", drive,
		 dup(machine->script));
	// clang-format off
	execlp(QEMU, QEMU, "-M", "microvm", "-enable-kvm", "-cpu", "host",
	       "-m", memory, "-smp", bench->cpus,
	       "-nodefaults", "-no-user-config", "-no-reboot", "-display", "none",
	       "-serial", "stdio", "-global", "virtio-mmio.force-legacy=false",
	       "-kernel", machine->files.kernel.text, "-append", cmdline,
	       "-drive", root, "-device", "virtio-blk-device,drive=root",
	       "-drive", script, "-device", "virtio-blk-device,drive=script",
	       "-netdev", "user,id=net,ipv6=off", "-device", "virtio-net-device,netdev=net",
	       "-device", "virtio-rng-device", NULL);
	// clang-format on
	return err_sys(err, errno, "cannot run " QEMU);
}

static _Noreturn void become_qemu(const struct bench *bench, const struct machine *machine,
				  qemu_prepare_fn *prepare, int console)
{
	struct err err;

	dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
	dup2(console, STDOUT_FILENO);
	if (!leave_the_network(&err) && !(prepare && prepare(&err))) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		ignore_failure(exec_qemu(bench, machine, &err));
	}
	_exit(err_report(&err));
}

/* Returns the script's status, or -1 if the console ended or time ran out first. */
static int read_console(int console, struct buf *output)
{
	uint64_t deadline = monotonic_ns() + RUN_NS;
	char part[4096], *end;
	ssize_t len;

	while (output->len < CONSOLE_MAX_BYTES && !fd_wait(console, POLLIN, deadline) &&
	       (len = read(console, part, sizeof(part))) > 0) {
		buf_printf(output, "%.*s", (int)len, part);

		const char *last = output->failed ? NULL : strstr((char *)output->data, LAST_WORDS);
		long status = last ? strtol(last + strlen(LAST_WORDS), &end, 10) : 0;

		if (last && *end == '.')
			return (int)status;
	}
	return -1;
}

static int run_machine(const struct bench *bench, const struct machine *machine,
		       qemu_prepare_fn *prepare, struct buf *output, struct err *err)
{
	int ends[2];

	if (pipe2(ends, O_CLOEXEC))
		return err_sys(err, errno, "cannot make QEMU's console");

	SCOPED_FD console = ends[0];
	pid_t qemu = fork();

	if (!qemu)
		become_qemu(bench, machine, prepare, ends[1]);
	fd_close(&ends[1]);
	if (qemu < 0)
		return err_sys(err, errno, "cannot start QEMU");

	int status = read_console(console, output);
	size_t shown = min_u64(output->len, 400);

	kill(qemu, SIGKILL);
	waitpid(qemu, NULL, 0);
	if (status)
		return err_set(err, ECHILD, "the run in QEMU failed, and its console ends: %s",
			       shown ? (char *)output->data + output->len - shown : "(nothing)");
	return 0;
}

int qemu_run(struct bench *bench, const char *script, qemu_prepare_fn *prepare, struct buf *output,
	     struct err *err)
{
	struct machine machine;
	int rc = install_find_guest_files(NULL, &machine.files, err);

	if (rc)
		return rc;
	if (!peer_platform()->qemu_has_console)
		return err_set(err, ESKIPPED, "the lean kernel cannot drive QEMU's console here");
	if (machine.files.modules.text[0])
		return err_set(err, ENOENT, "QEMU needs the lean kernel (run make kernel)");
	if (parse_size(bench->memory, &machine.memory))
		return err_set(err, EINVAL, "--mem needs a size, such as 512M");

	SCOPED_FD root = open_raw_image(bench, err);

	if (root < 0)
		return root;

	SCOPED_FD disk = make_script_disk(script, err);

	machine.root = root;
	machine.script = disk;
	return disk < 0 ? disk : run_machine(bench, &machine, prepare, output, err);
}
