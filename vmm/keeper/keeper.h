/*
 * The keeper: the small trusted process beside each monitor. It owns the sandbox's socket, its
 * files in the store and its timers, so all of those work with no CLI running.
 */
#pragma once

#include "vmm/protocol/launch.h"
#include "vmm/protocol/monitor.h"

keeper_main_fn keeper_main;

struct plain_vm {
	struct boot_files boot;
	uint64_t cpus, memory;
	unsigned waived;
	size_t disk_count;
	struct {
		int fd;
		bool writable;
	} disk[MONITOR_MAX_DISKS];
};

/* Runs a VM with no agent on this process's stdin and stdout. `report` says how it ended. */
MUST_CHECK int keeper_run_plain(const struct plain_vm *vm, enum guest_end *end, struct err *report);

/* The body of VETTING_COMMAND. Returns its exit status. */
int keeper_vet_machine(void);

/* What the argv[0] of a monitor is, and its body. */
bool keeper_is_monitor(const char *program_name);
int keeper_become_monitor(char **argv);
