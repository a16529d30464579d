/* The arm64 machine: its shape, its power controls, and what KVM must be told to make it. */
#include <inttypes.h>
#include <stdlib.h>
#include <sys/ioctl.h>

#include "vmm/base/fields.h"
#include "vmm/base/text.h"
#include "vmm/kvm/arm64/arm64.h"
#include "vmm/kvm/arm64/gic.h"
#include "vmm/kvm/arm64/layout.h"
#include "vmm/kvm/host.h"

#define FEWEST_ADDRESS_BITS 32

#define WHAT_IS_SHARED "snapshots move between hosts with the same model of CPU"

const char machine_arch[] = "aarch64";

/*
 * reboot=panic_warm makes a panic, and only a panic, reset through PSCI's SYSTEM_RESET2. That tells
 * it from a reboot with no device or driver. Nothing here does DMA through bounce buffers.
 */
const char machine_cmdline[] = "console=ttyS0 reboot=panic_warm panic=-1 swiotlb=noforce";

struct ram_layout machine_ram_layout(uint64_t bytes)
{
	return (struct ram_layout){1, {{{RAM_START}, bytes}}};
}

struct device_place machine_slot(enum slot slot)
{
	return (struct device_place){false, VIRTIO_BASE + slot * VIRTIO_STRIDE, VIRTIO_STRIDE,
				     IRQ_FIRST_SLOT + slot};
}

struct device_place machine_serial(void)
{
	return (struct device_place){false, SERIAL_BASE, 8, IRQ_SERIAL};
}

uint64_t counter_hz(void)
{
	uint64_t hz;

	__asm__("mrs %0, cntfrq_el0" : "=r"(hz));
	return hz;
}

/* Only the kernel can tell, and it has no /dev/kvm without. */
bool arch_has_virtualization(void)
{
	return true;
}

int arch_check_kvm(int kvm_fd, struct err *err)
{
	int rc = HOST_REQUIRE(kvm_fd, KVM_CAP_ARM_PSCI_0_2, err);

	if (!rc)
		rc = HOST_REQUIRE(kvm_fd, KVM_CAP_ARM_VM_IPA_SIZE, err);
	if (!rc)
		rc = HOST_REQUIRE(kvm_fd, KVM_CAP_SYSTEM_EVENT_DATA, err);
	return rc ? rc : HOST_REQUIRE(kvm_fd, KVM_CAP_READONLY_MEM, err);
}

bool arch_handle_exit(struct vcpu *vcpu)
{
	const struct kvm_run *run = vcpu->run;

	if (run->exit_reason != KVM_EXIT_SYSTEM_EVENT)
		return false;
	if (run->system_event.type == KVM_SYSTEM_EVENT_SHUTDOWN)
		vm_set_end(vcpu->vm, VM_POWERED_OFF, "");
	else if (run->system_event.type != KVM_SYSTEM_EVENT_RESET)
		return false;
	else if (run->system_event.data[0] & KVM_SYSTEM_EVENT_RESET_FLAG_PSCI_RESET2)
		vm_set_end(vcpu->vm, VM_PANICKED, "");
	else
		vm_set_end(vcpu->vm, VM_REBOOTED, "");
	return true;
}

/* As few address bits as will do: KVM's tables get fewer levels, and Apple's M1 has only 36. */
int arch_vm_type(const struct vm *vm, struct err *err)
{
	int most = ioctl(vm->kvm_fd, KVM_CHECK_EXTENSION, KVM_CAP_ARM_VM_IPA_SIZE);
	int bits = FEWEST_ADDRESS_BITS;

	while (1ULL << bits < RAM_START + vm->ram->size)
		bits++;
	if (bits > most && most >= FEWEST_ADDRESS_BITS)
		return err_set(err, EINVAL, "this host's guests can have at most %s (lower --mem)",
			       format_size((1ULL << most) - RAM_START).text);
	return (int)KVM_VM_TYPE_ARM_IPA_SIZE(bits);
}

int arch_create_vm(struct vm *vm, struct err *err)
{
	vm->arch = calloc(1, sizeof(*vm->arch));
	return vm->arch ? scrub_map_code(vm, err) : err_sys(err, ENOMEM, "cannot create the VM");
}

/* SVE, pointer authentication and the PMU are not asked for, so KVM hides them. */
static int reset_vcpus(struct vm *vm, struct err *err)
{
	struct kvm_vcpu_init init = {0};
	int rc = KVM_CALL(vm->fd, KVM_ARM_PREFERRED_TARGET, &init, err);

	for (unsigned i = 0; !rc && i < vm->cpus; i++) {
		init.features[0] =
			1U << KVM_ARM_VCPU_PSCI_0_2 | (i ? 1U << KVM_ARM_VCPU_POWER_OFF : 0);
		rc = KVM_CALL(vm->vcpu[i].fd, KVM_ARM_VCPU_INIT, &init, err);
	}
	return rc;
}

/* KVM itself refuses a model that this host cannot provide. */
static int adopt_model(struct vm *vm, struct slice saved, struct err *err)
{
	struct fields in = fields_of(saved);
	struct slice model = get_bytes(&in, VM_STATE_MODEL);
	uint64_t hz = get_u64(&in, VM_STATE_COUNTER_HZ);
	int rc = in.bad ? err_set(err, EBADMSG, "its CPU model is damaged") : 0;

	for (unsigned i = 0; !rc && i < vm->cpus; i++)
		rc = registers_load(&vm->vcpu[i], REGISTER_MODEL, model, err);
	if (!rc && hz != counter_hz())
		return err_set(err, ENOEXEC,
			       "it needs a counter of %" PRIu64
			       " Hz, and this host's runs at %" PRIu64,
			       hz, counter_hz());
	buf_append(&vm->arch->model, model.data, model.len);
	return rc;
}

int host_describe_baseline(int kvm_fd, struct err *detail)
{
	(void)kvm_fd;
	err_format(detail, 0, "no --cpu-baseline but host: " WHAT_IS_SHARED);
	return 0;
}

int arch_init_vcpus(struct vm *vm, const struct vm_config *config, struct err *err)
{
	if (config->baseline)
		return err_set(err, ENOTSUP,
			       "--cpu-baseline %s is for x86-64, and this host is arm64 (use "
			       "host: " WHAT_IS_SHARED ")",
			       cpu_baseline_name(config->baseline));

	int rc = reset_vcpus(vm, err);

	if (!rc)
		rc = gic_create(vm, err);
	if (!rc)
		rc = config->saved.len
			     ? adopt_model(vm, config->saved, err)
			     : registers_save(&vm->vcpu[0], REGISTER_MODEL, &vm->arch->model, err);
	return vm->arch->model.failed ? err_sys(err, ENOMEM, "cannot create the VM") : rc;
}
