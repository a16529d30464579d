/* Takes another VMM through what vmm does: boot, warm up, snapshot; restore, wake, run. */
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tools/bench/peer.h"
#include "vmm/base/deadline.h"
#include "vmm/base/fd.h"
#include "vmm/base/text.h"
#include "vmm/client/call.h"
#include "vmm/client/template.h"

#define BOOT_POLL_US 20000
#define MAX_ATTEMPTS 8
#define ENTROPY_BYTES 64

static int dial(void *context, struct err *err)
{
	struct peer *peer = context;

	return peer->woken >= 0 ? fd_take(&peer->woken) : peer->vmm->dial(peer, err);
}

/* What a keeper sends to a sandbox that has no policy. Generation 0 is a boot. */
static int wake(struct peer *peer, uint64_t generation, struct err *err)
{
	uint64_t deadline = deadline_after_ms(PEER_SILENCE_MS);
	SCOPED_FD agent = peer->vmm->dial(peer, err);
	uint8_t entropy[ENTROPY_BYTES];
	SCOPED_BUF message = {0};
	struct frame reply;

	if (agent < 0)
		return agent;
	random_bytes(entropy, sizeof(entropy));
	put_bytes(&message, TAG_ENTROPY, entropy, sizeof(entropy));
	put_str(&message, TAG_HOSTNAME, generation ? "clone" : "template");
	put_u64(&message, TAG_GENERATION, generation);
	if (!generation)
		put_u64(&message, TAG_NO_HOOKS, 1);
	put_u64(&message, TAG_PIDS_MAX, 0);
	put_u64(&message, TAG_TIME_NS, clock_ns(CLOCK_REALTIME));

	int rc = frame_send(agent, AGENT_WAKE, buf_slice(&message), deadline);

	if (rc || (rc = frame_receive(agent, &message, PAGE_BYTES, &reply, deadline)))
		return err_sys(err, rc, "the agent did not wake up in %s", peer->name);
	if (reply.type != FRAME_OK)
		return frame_error(&reply, err);
	peer->woken = fd_take(&agent);
	return 0;
}

/* Off the clock, so it may poll. */
static int await_agent(struct peer *peer, struct err *err)
{
	uint64_t deadline = monotonic_ns() + PEER_SILENCE_MS * NS_PER_MS;

	while (monotonic_ns() < deadline) {
		SCOPED_FD agent = peer->vmm->dial(peer, err);

		if (agent >= 0)
			return 0;
		if (waitpid(peer->pid, NULL, WNOHANG)) {
			peer->pid = 0;
			return err_set(err, ECHILD, "%s ended while its guest booted", peer->name);
		}
		usleep(BOOT_POLL_US);
	}
	return err_wrap(err, ETIMEDOUT, "the agent did not start in %s", peer->name);
}

static int choose_machine(struct peer *peer, struct err *err)
{
	int rc = install_find_guest_files(NULL, &peer->files, err);

	if (rc)
		return rc;
	if (peer->files.modules.text[0])
		return err_set(err, ESKIPPED, "%s needs the lean kernel (run make kernel)",
			       peer->name);
	if (parse_size(peer->bench->memory, &peer->memory) ||
	    parse_count(peer->bench->cpus, &peer->cpus))
		return err_set(err, EINVAL, "--mem needs a size, and --cpus a number");
	return 0;
}

static int copy_image(struct peer *peer, struct err *err)
{
	/* The lab would take many seconds to move it through its page cache. */
	const char *copy = peer->is_staged
				   ? "dd bs=4M iflag=direct oflag=direct status=none if=\"$1\" of="
				   : "cp \"$1\" ";
	char script[256];

	snprintf(script, sizeof(script), "%s" PEER_DISK " && truncate -s '>%llu' " PEER_DISK, copy,
		 (unsigned long long)DEFAULT_DISK);
	return peer_use_image(peer, script, err);
}

static int make_snapshot(struct peer *peer, struct err *err)
{
	const struct workload *workload = peer->bench->workload;
	const struct dialer dialer = {dial, peer};
	char cmdline[512];
	int rc;

	snprintf(cmdline, sizeof(cmdline), "%s " GUEST_CMDLINE, peer_platform()->cmdline);
	if ((rc = choose_machine(peer, err)) || (rc = peer->vmm->prepare(peer, err)) ||
	    (rc = copy_image(peer, err)) || (rc = peer->vmm->boot(peer, cmdline, err)) ||
	    (rc = await_agent(peer, err)) || (rc = wake(peer, 0, err)) ||
	    (rc = template_warm_up(&dialer, err)) ||
	    (workload->prepare && (rc = workload->prepare(&dialer, err))))
		return rc;
	rc = peer->vmm->snapshot(peer, err);
	peer_stop(peer);
	syncfs(peer->dir); /* or the write-back would be charged to some run */
	return rc;
}

/* With `prestarted`, the process is up and idle when the clock starts, as one from a pool is. */
static int run_once(struct peer *peer, bool prestarted, struct result *result, struct err *err)
{
	const struct dialer dialer = {dial, peer};

	usleep(SETTLE_US);

	uint64_t began = monotonic_ns();
	int rc = peer->vmm->start(peer, err);

	if (prestarted)
		usleep(SETTLE_US);

	uint64_t started = monotonic_ns();

	rc = rc ?: peer->vmm->restore(peer, err);

	uint64_t restored = monotonic_ns();

	rc = rc ?: wake(peer, 1, err);

	uint64_t woken = monotonic_ns();

	rc = rc ?: guest_exec(&dialer, peer->bench->command, NULL, err);

	uint64_t ended = monotonic_ns();

	peer_stop(peer);
	if (rc || !result)
		return rc;
	result_add(result, prestarted ? "request to first result" : "launch to first result",
		   ended - (prestarted ? started : began));
	if (!prestarted)
		result_add(result, "start the process", started - began);
	result_add(result, "load the snapshot", restored - started);
	result_add(result, "wake the guest", woken - restored);
	result_add(result, "run the command", ended - woken);
	return 0;
}

static int sample(struct peer *peer, bool prestarted, struct result *result, struct err *err)
{
	for (int attempt = 1;; attempt++) {
		int rc = run_once(peer, prestarted, result, err);

		if (!peer->vmm->resets_late || (rc != -EPIPE && rc != -ECONNRESET) ||
		    attempt == MAX_ATTEMPTS)
			return rc;
		peer->lost_runs++;
	}
}

static int time_starts(struct peer *peer, struct err *err)
{
	struct result *whole = result_begin(peer->bench, "with process start");
	struct result *prestarted = result_begin(peer->bench, "without process start");
	int rc = sample(peer, false, NULL, err); /* warms the page cache */

	whole->subject = prestarted->subject = peer->name;
	for (uint64_t run = 0; !rc && run < peer->bench->runs; run++)
		rc = sample(peer, false, whole, err) ?: sample(peer, true, prestarted, err);
	if (rc)
		return rc;
	peer_note_version(peer, whole);
	peer->vmm->describe(peer, whole);
	if (peer->lost_runs)
		result_note(whole, "Runs left out, because its reset of vsock cut them short: %u.",
			    peer->lost_runs);
	return 0;
}

static int time_transfers(struct peer *peer, struct err *err)
{
	const struct dialer dialer = {dial, peer};
	int rc;

	if ((rc = peer->vmm->start(peer, err)) || (rc = peer->vmm->restore(peer, err)))
		return rc;
	usleep(SETTLE_US);
	if ((rc = wake(peer, 1, err)) ||
	    (rc = throughput_disk(peer->bench, peer->name, &dialer, err)))
		return rc;
	return throughput_vsock(peer->bench, peer->name, &dialer, err);
}

static int measure(struct bench *bench, const struct peer_vmm *vmm,
		   int (*time)(struct peer *peer, struct err *err), struct err *err)
{
	struct peer peer;
	int rc = peer_open(&peer, bench, vmm->name, vmm->program(), err);

	peer.vmm = vmm;
	if (!rc && !(rc = make_snapshot(&peer, err)))
		rc = time(&peer, err);
	return peer_close(&peer, rc, err);
}

int peer_measure_start(struct bench *bench, const struct peer_vmm *vmm, struct err *err)
{
	return measure(bench, vmm, time_starts, err);
}

int peer_measure_io(struct bench *bench, const struct peer_vmm *vmm, struct err *err)
{
	return measure(bench, vmm, time_transfers, err);
}
