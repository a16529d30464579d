/* The guest's PID 1. */
#include <malloc.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/reboot.h>
#include <sys/socket.h>
#include <termios.h>
#include <unistd.h>

#include <linux/vm_sockets.h>

#include "guest/attachments.h"
#include "guest/boot.h"
#include "guest/freeze.h"
#include "guest/identity.h"
#include "guest/network.h"
#include "guest/policy.h"
#include "guest/quiesce.h"
#include "guest/request.h"
#include "guest/scope.h"
#include "guest/server.h"
#include "guest/sudo.h"
#include "guest/trust.h"
#include "vmm/base/fd.h"

#define HOOKS_DEADLINE_MS 10000

struct machine {
	struct agent_identity identity;
	struct agent_policy policy;
	struct agent_network_state network;
	struct agent_trust trust;
	struct agent_attachments attachments;
};

/* Most sandboxes never have a network, and their wake-ups must not fault its code in. */
static bool network_may_change(const struct machine *machine, const struct fields *request)
{
	return (machine->network.mode != NETWORK_NONE || machine->trust.certificate.len ||
		has_field(request, TAG_NETWORK) || has_field(request, TAG_CERTIFICATE)) &&
	       agent_wake_sets_network(request);
}

static int wake_network(struct machine *machine, struct fields *request, struct err *err)
{
	int rc = agent_network_wake(&machine->network, request, err);

	return rc ? rc
		  : agent_trust_set(&machine->trust, get_str_or(request, TAG_CERTIFICATE, ""), err);
}

/* Mount points must be made before the root is read-only, and a workspace hides what is mounted. */
static int wake_files(struct machine *machine, struct fields *request,
		      const struct agent_defaults *defaults, struct err *err)
{
	bool read_only = has_field(request, TAG_READ_ONLY);
	bool has_rules = read_only || has_field(request, TAG_PROTECT);
	int rc = 0;

	if (has_rules || (has_field(request, TAG_PIDS_MAX) && get_u64(request, TAG_PIDS_MAX)))
		rc = agent_sudo_withdraw(err);
	if (!rc && has_field(request, TAG_MOUNT))
		rc = agent_attachments_mount(&machine->attachments, request, err);
	if (!rc && has_rules)
		rc = agent_policy_apply(&machine->policy, request, defaults, err);
	if (!rc && read_only && machine->attachments.paths.len)
		rc = agent_attachments_renew(&machine->attachments, err);
	if (!rc && has_field(request, TAG_DISK_BYTES))
		rc = agent_grow_root(get_u64(request, TAG_DISK_BYTES), err);
	return rc;
}

static int wake(void *context, struct fields *request, const struct agent_defaults *defaults,
		struct err *err)
{
	struct machine *machine = context;
	bool sets_frozen = has_field(request, TAG_FROZEN);
	bool freezes = sets_frozen && agent_flag(request, TAG_FROZEN);
	int rc = freezes ? agent_freeze_commands(true, err) : 0;

	/* These come first, since the processes of a snapshot are already running. */
	if (machine->network.may_have_connections && has_field(request, TAG_ENTROPY))
		agent_network_forget(&machine->network);
	if (!rc)
		rc = wake_files(machine, request, defaults, err);
	if (!rc)
		rc = agent_identity_wake(&machine->identity, request, err);
	if (!rc && network_may_change(machine, request))
		rc = wake_network(machine, request, err);
	return !rc && sets_frozen && !freezes ? agent_freeze_commands(false, err) : rc;
}

static int listen_for_host(struct err *err)
{
	struct sockaddr_vm address = {
		.svm_family = AF_VSOCK,
		.svm_cid = VMADDR_CID_ANY,
		.svm_port = AGENT_PORT,
	};
	SCOPED_FD fd = socket(AF_VSOCK, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

	if (fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof(address)) ||
	    listen(fd, SOMAXCONN))
		return err_sys(err, errno, "cannot listen on vsock");
	return fd_take(&fd);
}

static void announce_ready(void)
{
	struct sockaddr_vm host = {
		.svm_family = AF_VSOCK,
		.svm_cid = VMADDR_CID_HOST,
		.svm_port = AGENT_READY_PORT,
	};

	sync();

	/*
	 * The host answers at once, either way. A non-blocking connect would not wait for that, but
	 * it would arm a timer that nothing cancels, and that would then fire in every clone.
	 */
	SCOPED_FD fd = socket(AF_VSOCK, SOCK_STREAM | SOCK_CLOEXEC, 0);

	if (connect(fd, (struct sockaddr *)&host, sizeof(host)) && errno != ECONNRESET)
		dprintf(STDERR_FILENO, "vmm-boot: the host did not answer: %m\n");
}

static int run(struct err *err)
{
	struct machine machine = {0};
	int resolver = -1, rc = agent_boot(err);

	if (!rc)
		rc = agent_identity_init(&machine.identity, err);
	if (!rc)
		rc = agent_create_shown("/run/vmm/resolv.conf", "/etc/resolv.conf", &resolver, err);
	if (!rc)
		rc = agent_network_init(&machine.network, resolver, err);
	if (rc)
		return rc;

	struct agent_config config = {
		.listener = listen_for_host(err),
		.etc = "/etc",
		.hooks = "/etc/vmm/wake.d",
		.scan_root = "/",
		.cgroup_root = AGENT_CGROUP_ROOT,
		.memory_ceiling = agent_memory_ceiling(),
		.hooks_deadline_ms = HOOKS_DEADLINE_MS,
		.wake = wake,
		.quiesce = agent_quiesce,
		.environment = &machine.trust.environment,
		.confine = agent_scope_enter,
		.ready = announce_ready,
		.context = &machine,
	};

	return config.listener < 0 ? config.listener : agent_serve(&config, err);
}

int main(void)
{
	struct err err;

	if (getpid() != 1) {
		dprintf(STDERR_FILENO, "vmm-agent: this program runs only as a guest's init\n");
		return EXIT_VMM_FAILED;
	}
	prctl(PR_SET_NAME, "vmm-agent");
	/* Backlogs then return to the system when they are freed, and the heap stays small. */
	mallopt(M_MMAP_THRESHOLD, 192 * KIB);
	mallopt(M_TRIM_THRESHOLD, 512 * KIB);
	run(&err);
	dprintf(STDERR_FILENO, "vmm-agent: %s\n", err.text);
	tcdrain(STDERR_FILENO);
	reboot(RB_POWER_OFF);
	return EXIT_VMM_FAILED;
}
