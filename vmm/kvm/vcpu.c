/* The vCPU threads: running the guest, parking, and noticing its end. */
#include <signal.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>

#include "vmm/kvm/arch.h"

#define KICK_SIGNAL SIGUSR1
#define STACK_BYTES (256 * KIB)

static void on_kick(int signal_number)
{
	(void)signal_number; /* its only job is to interrupt KVM_RUN */
}

static void set_immediate_exit(struct vm *vm, uint8_t value)
{
	for (unsigned i = 0; i < vm->cpus; i++)
		__atomic_store_n(&vm->vcpu[i].run->immediate_exit, value, __ATOMIC_SEQ_CST);
}

static void kick_all(struct vm *vm)
{
	set_immediate_exit(vm, 1);
	for (unsigned i = 0; i < vm->cpus; i++)
		pthread_kill(vm->vcpu[i].thread, KICK_SIGNAL);
}

static void pause_locked(struct vm *vm)
{
	if (vm->pausing)
		return;
	vm->pausing = true;
	kick_all(vm);
}

static struct vm *vm_to_halt; /* a handler takes no argument */

static void on_halt(int signal_number)
{
	int saved_errno = errno;

	(void)signal_number;
	vm_to_halt->halted = true;
	kick_all(vm_to_halt);
	errno = saved_errno;
}

void vm_halt_on_signal(struct vm *vm, int signal_number)
{
	sigset_t only;

	vm_to_halt = vm;
	sigaction(signal_number, &(struct sigaction){.sa_handler = on_halt}, NULL);
	/* It goes to a vCPU's thread, since this one may be stuck in a write. */
	sigemptyset(&only);
	sigaddset(&only, signal_number);
	pthread_sigmask(SIG_BLOCK, &only, NULL);
}

void vm_pause(struct vm *vm)
{
	pthread_mutex_lock(&vm->lock);
	pause_locked(vm);
	pthread_mutex_unlock(&vm->lock);
}

bool vm_is_paused(struct vm *vm)
{
	pthread_mutex_lock(&vm->lock);
	bool paused = vm->pausing && vm->parked == vm->cpus;
	pthread_mutex_unlock(&vm->lock);
	return paused;
}

void vm_set_end(struct vm *vm, enum vm_end end, const char *detail)
{
	pthread_mutex_lock(&vm->lock);
	if (vm->end == VM_ALIVE) {
		vm->end = end;
		snprintf(vm->end_detail, sizeof(vm->end_detail), "%.255s", detail);
	}
	pause_locked(vm);
	pthread_mutex_unlock(&vm->lock);
	fd_signal(vm->event_fd);
}

enum vm_end vm_get_end(struct vm *vm)
{
	pthread_mutex_lock(&vm->lock);
	enum vm_end end = vm->end;
	pthread_mutex_unlock(&vm->lock);
	return end;
}

static bool run_errand(struct vcpu *vcpu)
{
	int failed;

	do {
		vcpu->run->immediate_exit = 0;
		failed = ioctl(vcpu->fd, KVM_RUN, 0);
	} while (failed && errno == EINTR);
	vcpu->run->immediate_exit = 1;
	/* The second run only finishes the access. */
	return !failed && vcpu->run->exit_reason == KVM_EXIT_MMIO && ioctl(vcpu->fd, KVM_RUN, 0) &&
	       errno == EINTR;
}

static void wait_parked(struct vcpu *vcpu)
{
	struct vm *vm = vcpu->vm;

	if (!(vm->errands >> vcpu->index & 1)) {
		pthread_cond_wait(&vm->resumed, &vm->lock);
		return;
	}
	pthread_mutex_unlock(&vm->lock);

	bool done = run_errand(vcpu);

	pthread_mutex_lock(&vm->lock);
	vm->errand_failed |= !done;
	vm->errands &= ~(1U << vcpu->index);
	if (!vm->errands)
		pthread_cond_signal(&vm->errands_done);
}

int vm_run_errand(struct vm *vm, struct err *err)
{
	pthread_mutex_lock(&vm->lock);
	vm->errands = (uint32_t)((1ULL << vm->cpus) - 1);
	pthread_cond_broadcast(&vm->resumed);
	while (vm->errands)
		pthread_cond_wait(&vm->errands_done, &vm->lock);

	bool failed = vm->errand_failed;

	pthread_mutex_unlock(&vm->lock);
	return failed ? err_set(err, EIO, "a vCPU did not run the monitor's own code") : 0;
}

static void park_if_asked(struct vcpu *vcpu)
{
	struct vm *vm = vcpu->vm;

	pthread_mutex_lock(&vm->lock);
	if (vm->halted)
		pause_locked(vm);
	if (vm->pausing) {
		if (++vm->parked == vm->cpus)
			fd_signal(vm->event_fd);
		while (vm->pausing)
			wait_parked(vcpu);
		vm->parked--;
	}
	pthread_mutex_unlock(&vm->lock);
}

static void crash(struct vcpu *vcpu, const char *what, unsigned long long code)
{
	char detail[sizeof(vcpu->vm->end_detail)];

	snprintf(detail, sizeof(detail), "vCPU %u: %s %llu", vcpu->index, what, code);
	vm_set_end(vcpu->vm, VM_CRASHED, detail);
}

static void handle_exit(struct vcpu *vcpu)
{
	struct kvm_run *run = vcpu->run;

	if (run->exit_reason == KVM_EXIT_MMIO)
		bus_dispatch(&vcpu->vm->mmio, run->mmio.phys_addr, run->mmio.data, run->mmio.len,
			     run->mmio.is_write);
	else if (run->exit_reason == KVM_EXIT_FAIL_ENTRY)
		crash(vcpu, "the CPU refused its state, reason",
		      run->fail_entry.hardware_entry_failure_reason);
	else if (run->exit_reason == KVM_EXIT_INTERNAL_ERROR)
		crash(vcpu, "KVM internal error", run->internal.suberror);
	else if (!arch_handle_exit(vcpu))
		crash(vcpu, "unexpected KVM exit", run->exit_reason);
}

static void *run_vcpu(void *argument)
{
	struct vcpu *vcpu = argument;
	struct err err;

	if (vcpu->vm->confine && vcpu->vm->confine(&err))
		vm_set_end(vcpu->vm, VM_CRASHED, err.text);
	park_if_asked(vcpu);

	/*
	 * An MMIO or port access is finished only by the next KVM_RUN, and its half-done state
	 * cannot be saved. So a vCPU parks only after a KVM_RUN that ended without a new exit.
	 */
	for (;;) {
		if (!ioctl(vcpu->fd, KVM_RUN, 0)) {
			handle_exit(vcpu);
			continue;
		}
		if (errno != EINTR && errno != EAGAIN)
			crash(vcpu, "KVM_RUN failed with errno", (unsigned)errno);
		park_if_asked(vcpu);
	}
	return NULL;
}

int vm_start_threads(struct vm *vm, int (*confine)(struct err *err), struct err *err)
{
	struct sigaction action = {.sa_handler = on_kick};
	pthread_attr_t attributes;
	int rc = 0;

	sigaction(KICK_SIGNAL, &action, NULL);
	vm->confine = confine;
	vm->threads_started = vm->pausing = true;
	pthread_attr_init(&attributes);
	pthread_attr_setstacksize(&attributes, STACK_BYTES);
	for (unsigned i = 0; !rc && i < vm->cpus; i++)
		rc = pthread_create(&vm->vcpu[i].thread, &attributes, run_vcpu, &vm->vcpu[i]);
	pthread_attr_destroy(&attributes);
	return rc ? err_sys(err, rc, "cannot start a vCPU thread") : 0;
}

int vm_await_threads(struct vm *vm, struct err *err)
{
	eventfd_t count;

	while (!vm_is_paused(vm))
		eventfd_read(vm->event_fd, &count);
	return vm_get_end(vm) == VM_ALIVE ? 0 : err_set(err, EPERM, "%s", vm->end_detail);
}

void vm_resume(struct vm *vm)
{
	pthread_mutex_lock(&vm->lock);
	if (vm->end == VM_ALIVE) {
		vm->pausing = false;
		set_immediate_exit(vm, 0);
		/* Only now: a halt that this misses sets immediate_exit after that. */
		if (vm->halted)
			pause_locked(vm);
	}
	pthread_mutex_unlock(&vm->lock);
	pthread_cond_broadcast(&vm->resumed);
}
