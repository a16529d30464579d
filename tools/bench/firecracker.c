/* Firecracker as a peer, driven through its HTTP API. */
#include <poll.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/inotify.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "tools/bench/peer.h"
#include "vmm/base/deadline.h"
#include "vmm/base/fd.h"
#include "vmm/client/call.h"

#define API_SOCKET "api"
#define VSOCK_SOCKET "vsock"
#define GUEST_CID 3

/* `request` is a method and a path. Takes `body`. */
static int call(struct peer *peer, const char *request, json_t *body, struct err *err)
{
	char *text = json_dumps(body, JSON_COMPACT);
	SCOPED_BUF reply = {0};

	json_decref(body);
	if (!text)
		return err_set(err, EINVAL, "cannot write %s: a path is not UTF-8", request);

	int rc = peer_call(peer, request, "", slice_of_str(text), &reply, err);

	free(text);
	return rc;
}

static int connect_to(const struct peer *peer, const char *name)
{
	struct sockaddr_un address = {.sun_family = AF_UNIX};
	SCOPED_FD fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);

	snprintf(address.sun_path, sizeof(address.sun_path), "/proc/self/fd/%d/%s", peer->dir,
		 name);
	if (fd < 0 || connect(fd, (const struct sockaddr *)&address, sizeof(address)))
		return -errno;
	return fd_take(&fd);
}

static int prepare(struct peer *peer, struct err *err)
{
	struct err ignored; /* describe() reports a machine without a network device */

	ignore_failure(peer_make_tap(peer, &ignored));
	peer->watch = inotify_init1(IN_CLOEXEC | IN_NONBLOCK);
	if (peer->watch < 0 || inotify_add_watch(peer->watch, peer->folder.text, IN_CREATE) < 0)
		return err_sys(err, errno, "cannot watch Firecracker's folder");
	return 0;
}

/* Sleeps until the socket has been bound. From there to its listen() is too short to sleep. */
static int start(struct peer *peer, struct err *err)
{
	static const char *const arguments[] = {"--api-sock", API_SOCKET, "--level", "Error", NULL};
	uint64_t deadline = deadline_after_ms(PEER_SILENCE_MS);
	char events[PAGE_BYTES];
	int rc = peer_launch(peer, arguments, -1, err);

	if (rc)
		return rc;
	while ((rc = connect_to(peer, API_SOCKET)) < 0 && monotonic_ns() < deadline) {
		if (rc == -ECONNREFUSED)
			sched_yield();
		else if (rc != -ENOENT || fd_wait(peer->watch, POLLIN, deadline) ||
			 read(peer->watch, events, sizeof(events)) < 0)
			break;
	}
	peer->control = rc;
	return rc < 0 ? err_sys(err, rc, "cannot reach Firecracker's API") : 0;
}

/* It will not bind over them. */
static void clean_up(struct peer *peer)
{
	unlinkat(peer->dir, API_SOCKET, 0);
	unlinkat(peer->dir, VSOCK_SOCKET, 0);
}

static int add_devices(struct peer *peer, struct err *err)
{
	/* By default it ignores the guest's flushes, which vmm and QEMU honour. */
	int rc = call(peer, "PUT /drives/root",
		      json_pack("{s:s, s:s, s:b, s:b, s:s}", "drive_id", "root", "path_on_host",
				PEER_DISK, "is_root_device", false, "is_read_only", false,
				"cache_type", "Writeback"),
		      err);

	if (!rc)
		rc = call(peer, "PUT /vsock",
			  json_pack("{s:i, s:s}", "guest_cid", GUEST_CID, "uds_path", VSOCK_SOCKET),
			  err);
	if (!rc && peer->net_namespace >= 0)
		rc = call(peer, "PUT /network-interfaces/net",
			  json_pack("{s:s, s:s}", "iface_id", "net", "host_dev_name", PEER_TAP),
			  err);
	return rc;
}

static int boot(struct peer *peer, const char *cmdline, struct err *err)
{
	int rc = start(peer, err);

	if (!rc)
		rc = call(peer, "PUT /machine-config",
			  json_pack("{s:I, s:I, s:b}", "vcpu_count", (json_int_t)peer->cpus,
				    "mem_size_mib", (json_int_t)(peer->memory / MIB),
				    "track_dirty_pages", true),
			  err);
	if (!rc)
		rc = call(peer, "PUT /boot-source",
			  json_pack("{s:s, s:s, s:s}", "kernel_image_path", peer->files.kernel.text,
				    "initrd_path", peer->files.agent.text, "boot_args", cmdline),
			  err);
	if (rc || (rc = add_devices(peer, err)))
		return rc;
	return call(peer, "PUT /actions", json_pack("{s:s}", "action_type", "InstanceStart"), err);
}

/* The first diff after a boot is a whole snapshot, with holes for the memory that is untouched. */
static int snapshot(struct peer *peer, struct err *err)
{
	int rc = call(peer, "PATCH /vm", json_pack("{s:s}", "state", "Paused"), err);

	if (rc)
		return rc;
	return call(peer, "PUT /snapshot/create",
		    json_pack("{s:s, s:s, s:s}", "snapshot_type", "Diff", "snapshot_path",
			      PEER_STATE, "mem_file_path", PEER_MEMORY),
		    err);
}

static int restore(struct peer *peer, struct err *err)
{
	return call(peer, "PUT /snapshot/load",
		    json_pack("{s:s, s:{s:s, s:s}, s:b}", "snapshot_path", PEER_STATE,
			      "mem_backend", "backend_type", "File", "backend_path", PEER_MEMORY,
			      "resume_vm", true),
		    err);
}

/* The agent never speaks first, so nothing can follow the line that accepts the connection. */
static int dial(void *context, struct err *err)
{
	SCOPED_FD agent = connect_to(context, VSOCK_SOCKET);
	char line[32];
	ssize_t len = snprintf(line, sizeof(line), "CONNECT %d\n", AGENT_PORT);
	int rc = agent < 0 ? agent : 0;

	if (!rc && send(agent, line, (size_t)len, MSG_NOSIGNAL) != len)
		rc = -EPIPE;
	if (!rc)
		rc = fd_wait(agent, POLLIN, deadline_after_ms(PEER_SILENCE_MS));
	if (!rc && ((len = read(agent, line, sizeof(line))) <= 0 || line[len - 1] != '\n'))
		rc = -ECONNREFUSED;
	return rc ? err_sys(err, rc, "cannot reach the agent in Firecracker") : fd_take(&agent);
}

static void describe(const struct peer *peer, struct result *result)
{
	result_note(result,
		    "It runs without its jailer, and its clones share one disk. Only a musl "
		    "build has seccomp filters.");
	if (peer->net_namespace < 0)
		result_note(result, "It has no network device: this user cannot make a tap.");
}

static const char *program(void)
{
	return "firecracker";
}

static const struct peer_vmm firecracker = {
	.name = "firecracker",
	.program = program,
	.prepare = prepare,
	.boot = boot,
	.snapshot = snapshot,
	.start = start,
	.restore = restore,
	.dial = dial,
	.clean_up = clean_up,
	.describe = describe,
};

int firecracker_measure(struct bench *bench, struct err *err)
{
	return peer_measure_start(bench, &firecracker, err);
}

int firecracker_measure_io(struct bench *bench, struct err *err)
{
	return peer_measure_io(bench, &firecracker, err);
}
