/* Starting and ending a monitor process. */
#pragma once

#include <sys/types.h>

#include "vmm/protocol/launch.h"
#include "vmm/protocol/monitor.h"

struct monitor_process {
	pid_t pid;        /* 0 once reaped */
	int handle;       /* a pidfd */
	int memory_usage; /* its statm file, or -1 */
	int channel;
	int console;    /* the read end of the guest's serial output, and the monitor's stderr */
	int console_in; /* the write end, until it has been handed over */
};

#define NO_MONITOR ((struct monitor_process){0, -1, -1, -1, -1, -1})

/* `label` is only for `ps`. `cgroup` is the path of one to start in, or "". */
MUST_CHECK int monitor_spawn(struct monitor_process *monitor, const char *label, unsigned waived,
			     const char *cgroup, struct err *err);
void monitor_kill(struct monitor_process *monitor);
/* Kills it, and waits until it is gone. Returns its wait status. */
int monitor_reap(struct monitor_process *monitor);

/* MONITOR_START, built up step by step. It borrows the descriptors. */
struct start_message {
	struct buf fields;
	struct frame_fds fds;
	bool saved_here; /* on this host since it booted, so the host needs no check */
};

void start_add_fd(struct start_message *start, uint16_t tag, int fd);
void start_add_boot(struct start_message *start, const struct boot_files *boot);
/* Adds /dev/kvm and the console, sends it and frees it. */
MUST_CHECK int start_send(struct start_message *start, struct monitor_process *monitor,
			  uint64_t cpus, uint64_t memory, struct err *err);

/* Reads a MONITOR_ENDED. */
enum guest_end monitor_read_end(const struct frame *frame, struct err *report);
/* Reaps a monitor that broke off with error `rc`, and says what became of it. */
int monitor_explain_loss(struct monitor_process *monitor, int rc, struct err *err);
