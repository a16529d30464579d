/* Every scenario, in the order of the report. */
#include "tools/bench/bench.h"

#define BASIC (SCENARIO_DEFAULT | SCENARIO_IN_ALL)

const struct scenario scenarios[] = {
	{"restore", "vmm run, from a snapshot", BASIC | SCENARIO_PER_WORKLOAD, restore_measure},
	{"checkpoint", "of a sandbox that has taken one before", BASIC, checkpoint_measure},
	{"rollback", "to the latest checkpoint", BASIC, rollback_measure},
	{"fork", "of a running sandbox, to the child's first result", BASIC, fork_measure},
	{"resume", "of a paused sandbox, to its first result", BASIC, resume_measure},
	{"net", "traffic to this host's loopback; needs Python and bash", 0, net_measure},
	{"net-qemu", "the same through QEMU; needs ip too", 0, net_measure_qemu},
};
const size_t scenario_count = ARRAY_LEN(scenarios);
