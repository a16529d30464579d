/*
 * A KVM virtual machine and its vCPU threads. Calls are made on the I/O thread unless marked.
 * It lives as long as its process: closing a VM takes tens of milliseconds, so nothing waits for
 * it.
 */
#pragma once

#include <pthread.h>

#include "vmm/base/buf.h"
#include "vmm/base/cpu_baseline.h"
#include "vmm/hw/bus.h"
#include "vmm/hw/irq.h"
#include "vmm/kvm/machine.h"

#define VM_MAX_CPUS 32

enum vm_end {
	VM_ALIVE,
	VM_POWERED_OFF,
	VM_REBOOTED,
	VM_PANICKED,
	VM_CRASHED, /* a vCPU cannot go on; end_detail says why */
};

struct vcpu {
	struct vm *vm;
	unsigned index;
	int fd;
	struct kvm_run *run;
	pthread_t thread;
};

struct vm {
	int kvm_fd, fd;
	struct ram *ram;
	unsigned cpus;
	struct vcpu vcpu[VM_MAX_CPUS];
	struct bus mmio, ports;
	struct arch_vm *arch;
	uint64_t *dirty_log;
	int (*confine)(struct err *err);
	int event_fd; /* signalled when the last vCPU parks, and when the guest ends */
	_Atomic bool halted;

	pthread_mutex_t lock; /* guards the rest */
	pthread_cond_t resumed, errands_done;
	bool threads_started, pausing;
	unsigned parked;
	uint32_t errands; /* a bit for each vCPU that has yet to finish vm_run_errand */
	bool errand_failed;
	enum vm_end end;
	char end_detail[256];
};

struct vm_config {
	int kvm_fd;
	struct ram *ram;
	unsigned cpus;
	struct slice saved; /* from vm_save, to get the same CPU model; empty for this host's */
	bool saved_here;    /* on this host since it booted, so the CPU needs no check */
	enum cpu_baseline baseline; /* if nothing is saved */
};

/* The VM starts paused. -ENOEXEC if this host's CPU cannot stand in for the saved one. */
MUST_CHECK int vm_create(struct vm *vm, const struct vm_config *config, struct err *err);

/* Each returns an eventfd: one that raises `irq`, or that any guest write to `address` signals. */
MUST_CHECK int vm_irq_eventfd(struct vm *vm, unsigned irq, struct err *err);
MUST_CHECK int vm_kick_eventfd(struct vm *vm, uint64_t address, struct err *err);
MUST_CHECK int vm_attach(struct vm *vm, struct device_place place, bus_handler_fn *handle,
			 void *device, struct err *err);

/* Prepares the first vCPU to enter what machine_load_kernel loaded. */
MUST_CHECK int vm_boot(struct vm *vm, struct gpa entry, struct err *err);

/* Gives each vCPU a thread, which calls `confine` (unless NULL) and parks. Await that next. */
MUST_CHECK int vm_start_threads(struct vm *vm, int (*confine)(struct err *err), struct err *err);
MUST_CHECK int vm_await_threads(struct vm *vm, struct err *err);
/* After that, this signal parks the vCPUs for good: vm_resume then does nothing. */
void vm_halt_on_signal(struct vm *vm, int signal_number);
void vm_resume(struct vm *vm);
/* Asks the vCPUs to park. Run the loop until vm_is_paused, since they may be waiting for it. */
void vm_pause(struct vm *vm);
bool vm_is_paused(struct vm *vm);

/* Any thread. The first end is the one that counts. */
void vm_set_end(struct vm *vm, enum vm_end end, const char *detail);
enum vm_end vm_get_end(struct vm *vm);

/* Maps pages ahead of the guest's faults, before its threads start. False if KVM cannot. */
bool vm_prefault(struct vm *vm, struct page_run pages);
/* Moves KVM's log of the guest's writes into ram->dirty. */
MUST_CHECK int vm_collect_dirty(struct vm *vm, struct err *err);

/* CPUs, interrupt controllers and clocks. The VM must be paused. */
MUST_CHECK int vm_save(struct vm *vm, struct buf *out, struct err *err);
/* Whether vm_load can take `saved` in a VM that has run already. Changes nothing. */
MUST_CHECK int vm_check_loadable(struct vm *vm, struct slice saved, struct err *err);
MUST_CHECK int vm_load(struct vm *vm, struct slice saved, struct err *err);
