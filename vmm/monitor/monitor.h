/* The monitor: the process that faces the guest. It opens nothing, and is handed descriptors. */
#pragma once

/* The argv[0] under which vmm is the monitor. Then come a label, what is waived, and a unique
 * number. */
#define MONITOR_PROGRAM_NAME "vmm-monitor"

/* Serves the keeper on MONITOR_CHANNEL_FD until either of them or the guest ends. */
int monitor_main(char **argv);
