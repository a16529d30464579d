/* Every scenario, in the order of the report. */
#include "tools/bench/bench.h"
#include "tools/bench/peer.h"
#include "tools/bench/probe.h"

#define BASIC (SCENARIO_DEFAULT | SCENARIO_IN_ALL)
#define PEER (SCENARIO_IN_ALL | SCENARIO_PER_WORKLOAD)

const struct scenario scenarios[] = {
	{"boot", "vmm run, with no template yet", SCENARIO_IN_ALL, boot_measure},
	{"restore", "vmm run, from a snapshot", BASIC | SCENARIO_PER_WORKLOAD, restore_measure},
	{"pool", "vmm run, from a warm pool", SCENARIO_IN_ALL | SCENARIO_PER_WORKLOAD,
	 pool_measure},
	{"exec", "a command in a running sandbox, on its socket",
	 SCENARIO_IN_ALL | SCENARIO_PER_WORKLOAD, exec_measure},
	{"cache", "vmm run, with the page cache warm and dropped",
	 SCENARIO_IN_ALL | SCENARIO_PER_WORKLOAD, cache_measure},
	{"crowd", "many of vmm run at once", SCENARIO_IN_ALL, crowd_measure},
	{"checkpoint", "of a sandbox that has taken one before", BASIC, checkpoint_measure},
	{"first-checkpoint", "of one that has not", SCENARIO_IN_ALL, first_checkpoint_measure},
	{"rollback", "to the latest checkpoint", BASIC, rollback_measure},
	{"fork", "of a running sandbox, to the child's first result", BASIC, fork_measure},
	{"first-fork", "of one that has taken no checkpoint", SCENARIO_IN_ALL, first_fork_measure},
	{"resume", "of a paused sandbox, to its first result", BASIC, resume_measure},
	{"live", "many live clones: memory, idle CPU, and the cost of one more", SCENARIO_IN_ALL,
	 live_measure},
	{"interpreter", "a NumPy sum by the warm interpreter, and by a new Python", SCENARIO_IN_ALL,
	 interpreter_measure},
	{"serve", "a create and a command through vmm serve, and directly", SCENARIO_IN_ALL,
	 serve_measure},
	{"disk", "4 KiB random and 1 MiB sequential, with O_DIRECT", SCENARIO_IN_ALL, disk_measure},
	{"vsock", "bytes to and from the agent", SCENARIO_IN_ALL, vsock_measure},
	{"probe", "real times for the host side, beside a bare floor", SCENARIO_NO_LINUX,
	 probe_measure},
	{"qemu", "a restore in QEMU's microvm", PEER, qemu_measure},
	{"firecracker", "a restore in Firecracker, if it is on PATH", PEER, firecracker_measure},
	{"bubblewrap", "the command in namespaces, with no VM", PEER, bubblewrap_measure},
	{"qemu-io", "disk and vsock in QEMU", SCENARIO_IN_ALL, qemu_measure_io},
	{"firecracker-io", "disk and vsock in Firecracker", SCENARIO_IN_ALL,
	 firecracker_measure_io},
	{"net", "traffic to this host's loopback; needs Python and bash", 0, net_measure},
	{"net-qemu", "the same through QEMU; needs ip too", 0, net_measure_qemu},
};
const size_t scenario_count = ARRAY_LEN(scenarios);
