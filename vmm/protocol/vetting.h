/*
 * How vmm-remote asks whether this host can restore a machine. It runs `vmm VETTING_COMMAND` with
 * these fields on stdin. A refusal is a status other than 0, with the reason on stdout.
 */
#pragma once

#define VETTING_COMMAND "--vet-machine"

enum vetting_tag {
	VETTING_WAIVED = 1,
	VETTING_CPUS,
	VETTING_MEMORY,
	VETTING_MACHINE,
};
