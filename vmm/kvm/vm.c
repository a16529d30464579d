#include "vmm/kvm/vm.h"

#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include "vmm/kvm/arch.h"

/* KVM_PRE_FAULT_MEMORY, of Linux 6.11, spelled out for older headers. */
struct pre_fault {
	uint64_t address, size, flags, padding[5];
};

#define PRE_FAULT_MEMORY _IOWR(KVMIO, 0xd5, struct pre_fault)

int kvm_call(int fd, unsigned long request, const char *name, const void *argument, struct err *err)
{
	int result;

	do
		result = ioctl(fd, request, argument);
	while (result < 0 && errno == EINTR);
	return result < 0 ? err_sys(err, errno, "KVM refused %s", name) : result;
}

static int add_memory_slots(struct vm *vm, struct err *err)
{
	for (uint32_t i = 0; i < vm->ram->layout.count; i++) {
		const struct ram_region *region = &vm->ram->layout.region[i];
		struct kvm_userspace_memory_region slot = {
			.slot = i,
			.flags = KVM_MEM_LOG_DIRTY_PAGES,
			.guest_phys_addr = region->start.value,
			.memory_size = region->size,
			.userspace_addr = (uintptr_t)ram_at(vm->ram, region->start, region->size),
		};
		int rc = KVM_CALL(vm->fd, KVM_SET_USER_MEMORY_REGION, &slot, err);

		if (rc)
			return rc;
	}
	return 0;
}

static int add_vcpus(struct vm *vm, struct err *err)
{
	int run_bytes = KVM_CALL(vm->kvm_fd, KVM_GET_VCPU_MMAP_SIZE, NULL, err);

	if (run_bytes < 0)
		return run_bytes;
	for (unsigned i = 0; i < vm->cpus; i++) {
		struct vcpu *vcpu = &vm->vcpu[i];

		*vcpu = (struct vcpu){
			.vm = vm, .index = i, .fd = ioctl(vm->fd, KVM_CREATE_VCPU, i)};
		if (vcpu->fd >= 0)
			vcpu->run = mmap(NULL, (size_t)run_bytes, PROT_READ | PROT_WRITE,
					 MAP_SHARED, vcpu->fd, 0);
		if (vcpu->fd < 0 || vcpu->run == MAP_FAILED)
			return err_sys(err, errno, "cannot create vCPU %u", i);
	}
	return 0;
}

int vm_create(struct vm *vm, const struct vm_config *config, struct err *err)
{
	*vm = (struct vm){
		.kvm_fd = config->kvm_fd,
		.ram = config->ram,
		.cpus = config->cpus,
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.resumed = PTHREAD_COND_INITIALIZER,
		.errands_done = PTHREAD_COND_INITIALIZER,
		.event_fd = eventfd(0, EFD_CLOEXEC),
	};
	if (vm->event_fd < 0)
		return err_sys(err, errno, "cannot create an eventfd");
	if (!vm->cpus || vm->cpus > VM_MAX_CPUS)
		return err_set(err, EINVAL, "a machine has from 1 to %d vCPUs", VM_MAX_CPUS);

	long type = arch_vm_type(vm, err);

	vm->fd = type < 0 ? (int)type : KVM_CALL(vm->kvm_fd, KVM_CREATE_VM, (void *)type, err);

	/*
	 * Slots come first, with their final flags: once there is an irqchip or an ioeventfd, a
	 * slot change waits out an SRCU grace period, which takes milliseconds.
	 */
	int rc = vm->fd < 0 ? vm->fd : add_memory_slots(vm, err);

	if (!rc)
		rc = arch_create_vm(vm, err);
	if (!rc)
		rc = add_vcpus(vm, err);
	return rc ? rc : arch_init_vcpus(vm, config, err);
}

int vm_irq_eventfd(struct vm *vm, unsigned irq, struct err *err)
{
	SCOPED_FD fd = eventfd(0, EFD_CLOEXEC);
	struct kvm_irqfd request = {.fd = (uint32_t)fd, .gsi = irq};
	int rc = fd < 0 ? err_sys(err, errno, "cannot create an eventfd")
			: KVM_CALL(vm->fd, KVM_IRQFD, &request, err);

	return rc ? rc : fd_take(&fd);
}

int vm_kick_eventfd(struct vm *vm, uint64_t address, struct err *err)
{
	SCOPED_FD fd = eventfd(0, EFD_CLOEXEC);
	/* With no length, KVM need not decode the instruction that wrote. */
	struct kvm_ioeventfd request = {.addr = address, .len = 0, .fd = fd};
	int rc = fd < 0 ? err_sys(err, errno, "cannot create an eventfd")
			: KVM_CALL(vm->fd, KVM_IOEVENTFD, &request, err);

	return rc ? rc : fd_take(&fd);
}

int vm_attach(struct vm *vm, struct device_place place, bus_handler_fn *handle, void *device,
	      struct err *err)
{
	int rc = bus_attach(place.is_port ? &vm->ports : &vm->mmio,
			    (struct bus_range){place.address, place.size, handle, device});

	return rc ? err_sys(err, rc, "cannot attach a device") : 0;
}

bool vm_prefault(struct vm *vm, struct page_run pages)
{
	uint64_t start = pages.first * PAGE_BYTES, end = start + pages.count * PAGE_BYTES;
	uint64_t offset = 0;

	for (size_t i = 0; i < vm->ram->layout.count; offset += vm->ram->layout.region[i++].size) {
		const struct ram_region *region = &vm->ram->layout.region[i];
		uint64_t from = max_u64(start, offset), to = min_u64(end, offset + region->size);
		struct pre_fault range = {region->start.value + from - offset, to - from, 0, {0}};

		if (from < to && ioctl(vm->vcpu[0].fd, PRE_FAULT_MEMORY, &range))
			return false;
	}
	return true;
}

/* The log has a bit for each of the host's pages. */
static void add_log(struct ram *ram, uint64_t first_page, const uint64_t *log, uint64_t pages)
{
	if (ram->grain == 1) {
		pageset_add_bitmap(&ram->dirty, first_page, log, pages / 64);
		return;
	}
	for (uint64_t word = 0; word * 64 * ram->grain < pages; word++)
		for (uint64_t bits = log[word]; bits; bits &= bits - 1)
			pageset_add(&ram->dirty,
				    first_page + (word * 64 + (unsigned)__builtin_ctzll(bits)) *
							 ram->grain,
				    ram->grain);
}

int vm_collect_dirty(struct vm *vm, struct err *err)
{
	uint64_t first_page = 0;

	if (!vm->dirty_log)
		vm->dirty_log = calloc(vm->ram->size / PAGE_BYTES / 8, 1);
	if (!vm->dirty_log)
		return err_sys(err, ENOMEM, "cannot read KVM's log of changed pages");
	for (uint32_t i = 0; i < vm->ram->layout.count; i++) {
		struct kvm_dirty_log log = {.slot = i, .dirty_bitmap = vm->dirty_log};
		uint64_t pages = vm->ram->layout.region[i].size / PAGE_BYTES;
		int rc = KVM_CALL(vm->fd, KVM_GET_DIRTY_LOG, &log, err);

		if (rc)
			return rc;
		add_log(vm->ram, first_page, vm->dirty_log, pages);
		first_page += pages;
	}
	return 0;
}
