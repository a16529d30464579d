/* QEMU as a peer: RAM stays in a file that clones map privately, and QMP drives it. */
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include <linux/vm_sockets.h>

#include "tools/bench/peer.h"
#include "vmm/base/fd.h"
#include "vmm/client/call.h"

#define VHOST_VSOCK "/dev/vhost-vsock"

static const char greeting[] =
	"{\"execute\": \"qmp_capabilities\"}"
	"{\"execute\": \"migrate-set-capabilities\", \"arguments\": {\"capabilities\": ["
	"{\"capability\": \"x-ignore-shared\", \"state\": true},"
	"{\"capability\": \"events\", \"state\": true}]}}";

/* The whole host shares these numbers. QEMU ends before it answers on QMP if this one is taken. */
static uint32_t guest_cid(void)
{
	return 0x766d0000U + (uint32_t)getpid();
}

static int next_message(struct peer *peer, json_t **message, struct err *err)
{
	struct buf *unread = &peer->unread;
	const uint8_t *end;

	while (!unread->len || !(end = memchr(unread->data, '\n', unread->len))) {
		int rc = peer_read_control(peer, err);

		if (rc)
			return rc;
	}

	size_t len = (size_t)(end - unread->data) + 1;

	*message = json_loadb((const char *)unread->data, len, 0, NULL);
	buf_consume(unread, len);
	return *message ? 0 : err_set(err, EPROTO, "QEMU sent something that is not JSON");
}

static const char *text_in(const json_t *message, const char *object, const char *key)
{
	return json_string_value(json_object_get(json_object_get(message, object), key)) ?: "";
}

/* Waits for so many replies, and then, with `migrates`, for the migration to have completed. */
static int await(struct peer *peer, int replies, bool migrates, struct err *err)
{
	while (replies > 0 || migrates) {
		json_auto_t *message = NULL;
		int rc = next_message(peer, &message, err);

		if (rc)
			return rc;
		if (json_object_get(message, "error"))
			return err_set(err, EPROTO, "QEMU refused a command: %s",
				       text_in(message, "error", "desc"));
		if (!strcmp(text_in(message, "data", "status"), "failed"))
			return err_set(err, EIO, "QEMU's migration failed");
		replies -= json_object_get(message, "return") != NULL;
		migrates &= strcmp(text_in(message, "data", "status"), "completed") != 0;
	}
	return 0;
}

/* `fd` travels with the commands, unless it is -1. */
static int send_commands(struct peer *peer, const char *commands, int fd, struct err *err)
{
	_Alignas(struct cmsghdr) char rights[CMSG_SPACE(sizeof(fd))] = {0};
	struct iovec text = {(char *)commands, strlen(commands)};
	struct msghdr message = {.msg_iov = &text, .msg_iovlen = 1};

	if (fd >= 0) {
		struct cmsghdr *header = (struct cmsghdr *)rights;

		*header = (struct cmsghdr){CMSG_LEN(sizeof(fd)), SOL_SOCKET, SCM_RIGHTS};
		memcpy(CMSG_DATA(header), &fd, sizeof(fd));
		message.msg_control = rights;
		message.msg_controllen = sizeof(rights);
	}
	if (sendmsg(peer->control, &message, MSG_NOSIGNAL) != (ssize_t)text.iov_len)
		return err_sys(err, errno, "cannot send QEMU a command");
	return 0;
}

/* `cmdline` is NULL for a clone, which then needs neither the kernel nor the initramfs. */
static int launch(struct peer *peer, const char *cmdline, int control, struct err *err)
{
	const struct peer_platform *platform = peer_platform();
	char machine[160], ram[128], size[32], cpus[32], qmp[64], vsock[64];

	snprintf(ram, sizeof(ram),
		 "memory-backend-file,id=ram,mem-path=" PEER_MEMORY ",size=%" PRIu64 ",share=%s",
		 peer->memory, cmdline ? "on" : "off");
	snprintf(size, sizeof(size), "%" PRIu64 "B", peer->memory);
	snprintf(cpus, sizeof(cpus), "%" PRIu64, peer->cpus);
	snprintf(qmp, sizeof(qmp), "socket,id=qmp,fd=%d", control);
	snprintf(vsock, sizeof(vsock), "vhost-vsock-device,guest-cid=%" PRIu32, guest_cid());
	snprintf(machine, sizeof(machine), "%s,memory-backend=ram%s%s", platform->qemu_machine,
		 platform->qemu_firmware ? ",firmware=" : "", platform->qemu_firmware ?: "");

	static const char drive[] = "driver=file,node-name=root,aio=io_uring,filename=" PEER_DISK;
	// clang-format off
	const char *const arguments[] = {
		"-M", machine, "-enable-kvm", "-cpu", "host", "-smp", cpus,
		"-m", size, "-object", ram,
		"-nodefaults", "-no-user-config", "-no-reboot", "-display", "none",
		"-serial", "stdio", "-chardev", qmp, "-mon", "qmp,mode=control",
		"-global", "virtio-mmio.force-legacy=false",
		"-blockdev", drive, "-device", "virtio-blk-device,drive=root",
		"-device", vsock, "-device", "virtio-net-device",
		cmdline ? "-kernel" : "-incoming", cmdline ? peer->files.kernel.text : "defer",
		cmdline ? "-initrd" : NULL, peer->files.agent.text, "-append", cmdline, NULL};
	// clang-format on

	return peer_launch(peer, arguments, control, err);
}

static int launch_and_greet(struct peer *peer, const char *cmdline, struct err *err)
{
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends))
		return err_sys(err, errno, "cannot make QEMU's control socket");
	peer->control = ends[0];

	int rc = send_commands(peer, greeting, -1, err) ?: launch(peer, cmdline, ends[1], err);

	fd_close(&ends[1]);
	return rc ?: await(peer, 2, false, err);
}

static int prepare(struct peer *peer, struct err *err)
{
	const char *firmware = peer_platform()->qemu_firmware;
	char copy_firmware[256];

	if (access(VHOST_VSOCK, R_OK | W_OK))
		return err_set(err, ESKIPPED,
			       "QEMU's vsock needs " VHOST_VSOCK
			       ": %s (run modprobe vhost_vsock, and join the device's group)",
			       strerror(errno));
	/* The one file that it would otherwise still read over the lab's 9p. */
	setenv("GNUTLS_SYSTEM_PRIORITY_FILE", "/dev/null", 1);
	if (!firmware)
		return 0;
	snprintf(copy_firmware, sizeof(copy_firmware),
		 "\"$1\" -L help | while read -r folder; do\n"
		 "[ ! -e \"$folder/%s\" ] || cp \"$folder/%s\" .; done",
		 firmware, firmware);
	return peer_shell(peer, copy_firmware, peer->program.text, err);
}

static int migrate(struct peer *peer, const char *command, int flags, struct err *err)
{
	SCOPED_FD state = openat(peer->dir, PEER_STATE, flags | O_CLOEXEC, 0600);
	char commands[256];

	if (state < 0)
		return err_sys(err, errno, "cannot open QEMU's saved state");
	snprintf(commands, sizeof(commands),
		 "{\"execute\":\"getfd\",\"arguments\":{\"fdname\":\"s\"}}"
		 "{\"execute\":\"%s\",\"arguments\":{\"uri\":\"fd:s\"}}",
		 command);
	return send_commands(peer, commands, state, err) ?: await(peer, 2, true, err);
}

/* Of a running guest, so that a clone runs as soon as it has loaded. */
static int snapshot(struct peer *peer, struct err *err)
{
	return migrate(peer, "migrate", O_WRONLY | O_CREAT, err);
}

static int start(struct peer *peer, struct err *err)
{
	return launch_and_greet(peer, NULL, err);
}

/*
 * A timer of QEMU's main loop tells the guest to drop its vsock connections, and that should come
 * before ours. The loop runs its timers between any two commands.
 */
static int restore(struct peer *peer, struct err *err)
{
	static const char two_turns[] =
		"{\"execute\":\"query-status\"}{\"execute\":\"query-status\"}";
	int rc = migrate(peer, "migrate-incoming", O_RDONLY, err);

	if (rc || (rc = send_commands(peer, two_turns, -1, err)))
		return rc;
	return await(peer, 2, false, err);
}

static int dial(void *context, struct err *err)
{
	const struct sockaddr_vm address = {
		.svm_family = AF_VSOCK, .svm_cid = guest_cid(), .svm_port = AGENT_PORT};
	SCOPED_FD agent = socket(AF_VSOCK, SOCK_STREAM | SOCK_CLOEXEC, 0);

	(void)context;
	if (agent < 0 || connect(agent, (const struct sockaddr *)&address, sizeof(address)))
		return err_sys(err, errno, "cannot reach the agent in QEMU");
	return fd_take(&agent);
}

static void describe(const struct peer *peer, struct result *result)
{
	(void)peer;
	result_note(result, "It has no jail and no seccomp filter, and its clones share one disk.");
}

static const char *program(void)
{
	return peer_platform()->qemu;
}

static const struct peer_vmm qemu = {
	.name = "qemu",
	.program = program,
	.resets_late = true,
	.prepare = prepare,
	.boot = launch_and_greet,
	.snapshot = snapshot,
	.start = start,
	.restore = restore,
	.dial = dial,
	.describe = describe,
};

int qemu_measure(struct bench *bench, struct err *err)
{
	return peer_measure_start(bench, &qemu, err);
}

int qemu_measure_io(struct bench *bench, struct err *err)
{
	return peer_measure_io(bench, &qemu, err);
}
