#include "vmm/monitor/monitor.h"

#include <fcntl.h>
#include <malloc.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include "devices/vsock.h"
#include "vmm/jail/jail.h"
#include "vmm/monitor/state.h"

#define RING_ENTRIES 64
#define CONSOLE_FLUSH_NS (5 * NS_PER_S)
/* Room for every stream and layer. */
#define HIGHEST_FD (VSOCK_MAX_STREAMS + CONTENT_MAX_LAYERS + 256)

_Static_assert(MONITOR_ACCEPTED == VSOCK_ACCEPTED, "the keeper reads what the device writes");
_Static_assert(MONITOR_MAX_DISKS == MAX_EXTRA_DISKS, "every disk needs a slot");

static int handle(struct monitor *monitor, uint16_t type, struct request *request, struct err *err)
{
	struct virtio_device *vsock = monitor->device[SLOT_VSOCK];

	switch (type) {
	case MONITOR_CONNECT:
		if (request->fds.count)
			virtio_vsock_connect(vsock, frame_fds_take_last(&request->fds),
					     (uint32_t)get_u64(&request->in, MONITOR_PORT),
					     get_u64(&request->in, MONITOR_ANNOUNCE));
		return 0;
	case MONITOR_DIALLED:
		virtio_vsock_dialled(vsock, get_u64(&request->in, MONITOR_TOKEN),
				     frame_fds_take_last(&request->fds));
		return 0;
	case MONITOR_LIMITS:
		monitor_read_limits(monitor, &request->in);
		return monitor_apply_limits(monitor, err);
	case MONITOR_USAGE:
		monitor_report_usage(monitor);
		return 0;
	case MONITOR_PLUG:
		return monitor_plug(monitor, request, err);
	case MONITOR_TOUCHED:
		return monitor_report_touched(monitor, request, err);
	case MONITOR_SPARE:
		monitor_take_spare(monitor, request);
		return 0;
	case MONITOR_CHECKPOINT:
		return monitor_checkpoint(monitor, request, err);
	case MONITOR_COMMIT:
		return monitor_commit(monitor, request, err);
	case MONITOR_ABORT:
		return monitor_abort(monitor, request, err);
	case MONITOR_ROLLBACK:
		return monitor_rollback(monitor, request, err);
	default:
		return err_set(err, EPROTO, "the monitor got a message of unknown type %u", type);
	}
}

static int receive(struct buf *storage, uint16_t *type, struct request *request, struct err *err)
{
	struct frame frame;
	int rc = frame_receive_fds(MONITOR_CHANNEL_FD, storage, MONITOR_MAX_PAYLOAD, &frame,
				   &request->fds, 0);

	if (rc)
		return err_sys(err, rc, "the monitor lost its keeper");
	*type = frame.type;
	request->in = fields_of(frame.payload);
	return 0;
}

static int serve_one(struct monitor *monitor, struct err *err)
{
	SCOPED_BUF storage = {0};
	struct request request;
	uint16_t type;
	int rc = receive(&storage, &type, &request, err);

	if (!rc)
		rc = handle(monitor, type, &request, err);
	frame_fds_close(&request.fds);
	return rc;
}

/* Requests run the loop themselves, so they are served outside it: completion is the signal. */
static void only_wake(struct loop_op *op, int result)
{
	(void)op;
	(void)result;
}

static void keep_watching_vm(struct loop_op *op, int result)
{
	(void)result;
	loop_submit(CONTAINER_OF(op, struct monitor, vm_event)->loop, op);
}

static int run(struct monitor *monitor, struct err *err)
{
	struct loop_op *channel = &monitor->channel_poll;
	int rc = 0;

	*channel = (struct loop_op){
		.kind = LOOP_POLL, .fd = MONITOR_CHANNEL_FD, .events = POLLIN, .done = only_wake};
	monitor->vm_event = (struct loop_op){
		.kind = LOOP_EVENT, .fd = monitor->vm.event_fd, .done = keep_watching_vm};
	loop_submit(monitor->loop, &monitor->vm_event);
	loop_submit(monitor->loop, channel);
	while (!rc && vm_get_end(&monitor->vm) == VM_ALIVE) {
		struct spare *spare = &monitor->live.memory.spare;

		loop_run_once(monitor->loop, spare->filling ? LOOP_NO_SLEEP : 0);
		if (spare->filling && channel->busy) {
			loop_unlock(monitor->loop); /* only this thread knows of the spare */
			spare_fill(spare);
			loop_lock(monitor->loop);
		}
		if (!channel->busy) {
			rc = serve_one(monitor, err);
			loop_submit(monitor->loop, channel);
		}
	}
	return rc;
}

static void report_end(struct monitor *monitor, const struct err *failure)
{
	static const struct {
		enum guest_end end;
		const char *text;
	} reports[] = {
		[VM_POWERED_OFF] = {GUEST_POWERED_OFF, "the guest powered off"},
		[VM_REBOOTED] = {GUEST_REBOOTED, "the guest rebooted"},
		[VM_PANICKED] = {GUEST_PANICKED, "the guest's kernel panicked"},
		[VM_CRASHED] = {GUEST_FAILED, "the guest crashed: "},
	};
	enum vm_end end = vm_get_end(&monitor->vm);
	SCOPED_BUF text = {0};
	SCOPED_BUF out = {0};

	vm_pause(&monitor->vm);
	serial_flush(monitor->serial, monotonic_ns() + CONSOLE_FLUSH_NS);
	buf_printf(&text, "%s%s", failure ? failure->text : reports[end].text,
		   failure ? "" : monitor->vm.end_detail);
	put_u64(&out, MONITOR_END, failure ? GUEST_FAILED : reports[end].end);
	put_str(&out, ERROR_MESSAGE, (const char *)text.data);
	monitor_send(MONITOR_ENDED, &out);
}

static int confine_vcpu(struct err *err)
{
	return jail_install_filter(FILTER_VCPU, err);
}

/* The last stage of the jail: from here each thread has only the calls that its job needs. */
static int start_confined_threads(struct monitor *monitor, struct err *err)
{
	bool filtered = !(monitor->waived & JAIL_SECCOMP);

	fd_close(&monitor->vm.kvm_fd);

	int rc = filtered && monitor->is_sandbox && !spare_may_map(monitor->live.disk.disk.write_fd)
			 ? jail_install_filter(FILTER_NO_SHARED_MAPPINGS, err)
			 : 0;

	if (!rc)
		rc = vm_start_threads(&monitor->vm, filtered ? confine_vcpu : NULL, err);
	if (!rc && monitor->is_sandbox)
		vm_halt_on_signal(&monitor->vm, MONITOR_HALT_SIGNAL);
	if (!rc && filtered)
		rc = jail_install_filter(!loop_ring(monitor->loop) ? FILTER_IO_EPOLL
					 : monitor->makes_template ? FILTER_IO_URING_AT_BOOT
								   : FILTER_IO_URING,
					 err);
	return rc ? rc : vm_await_threads(&monitor->vm, err);
}

/* Returns 1 if it was only asked about a machine. */
static int start(struct monitor *monitor, struct err *err)
{
	SCOPED_BUF storage = {0};
	SCOPED_BUF reply = {0};
	struct phases phases = {0};
	struct request request;
	uint16_t type;

	phase_end(&phases, PHASE_JAIL);

	int rc = loop_create(&monitor->loop, RING_ENTRIES, err);

	phase_end(&phases, PHASE_RING);
	if (rc || (rc = receive(&storage, &type, &request, err)))
		return rc;
	phase_end(&phases, PHASE_MONITOR);
	if (has_field(&request.in, MONITOR_MACHINE))
		return (rc = monitor_vet(monitor, &request, err)) ? rc : 1;
	monitor_read_limits(monitor, &request.in);
	rc = monitor_build(monitor, &request, &phases, err);
	frame_fds_close(&request.fds);
	if (!rc)
		rc = start_confined_threads(monitor, err);
	if (rc)
		return rc;
	monitor_hold_frames(monitor, &request.in);
	monitor_resume(monitor);
	put_u64(&reply, MONITOR_USES_IO_URING, loop_ring(monitor->loop) != NULL);
	phase_end(&phases, PHASE_STATE);
	put_bytes(&reply, MONITOR_PHASES, &phases, sizeof(phases));
	monitor_send(FRAME_OK, &reply);
	return 0;
}

int monitor_main(char **argv)
{
	/* Static, because vCPU threads use it until the process is gone. */
	static struct monitor monitor;
	struct err err;

	if (!argv[1] || !argv[2] || !argv[3])
		return EXIT_VMM_FAILED;
	monitor.waived = (unsigned)strtoul(argv[2], NULL, 10);
	monitor.layer_fd = -1;
	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);
	prctl(PR_SET_NAME, MONITOR_PROGRAM_NAME);
	/* Dirty logging splits huge pages anyway, and clearing one would stall a first touch. */
	prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
	/* Once there are threads, growing the descriptor table waits for RCU, for 30 ms or more. */
	close(fcntl(MONITOR_CHANNEL_FD, F_DUPFD_CLOEXEC, HIGHEST_FD));

	/* A core file would hold the guest's memory, and a second heap would need mprotect. */
	setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
	mallopt(M_ARENA_MAX, 1);

	int rc = jail_enter(monitor.waived, (uint32_t)strtoul(argv[3], NULL, 10), &err);

	/* After the change of identity, which clears it. An earlier death shows on the channel. */
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	if (!rc && (rc = start(&monitor, &err)) > 0) {
		monitor_send(FRAME_OK, &(struct buf){0});
		return 0;
	}
	if (rc) {
		monitor_send_error(rc, &err);
		return EXIT_VMM_FAILED;
	}
	rc = run(&monitor, &err);
	report_end(&monitor, rc ? &err : NULL);
	return rc ? EXIT_VMM_FAILED : 0;
}
