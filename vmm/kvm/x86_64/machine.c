/* The x86-64 machine: its shape, its power controls, and what KVM must be told to make it. */
#include <cpuid.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/ioctl.h>

#include "vmm/base/fields.h"
#include "vmm/kvm/host.h"
#include "vmm/kvm/x86_64/layout.h"
#include "vmm/kvm/x86_64/x86.h"

#define WARM_REBOOT 0x1234
#define KEYBOARD_RESET 0xfe
#define SLEEP_ENABLE 0x20

/* KVM itself treats frequencies within 250 ppm as the same. */
#define TSC_SAME_PPM 250
/* Guests keep time by kvmclock, so an error this small in the TSC only shifts timers a little. */
#define TSC_TOLERABLE_PPM 50000

const char machine_arch[] = "x86_64";

/*
 * reboot=panic_warm makes a panic, and only a panic, leave WARM_REBOOT in low memory. That tells
 * it from a reboot with no device or driver, however early it comes. The TSC watchdog would wake
 * an idle guest twice a second, and nothing here does DMA through bounce buffers.
 */
const char machine_cmdline[] = "console=ttyS0 reboot=acpi,panic_warm panic=-1 pci=off "
			       "tsc=nowatchdog no_timer_check swiotlb=noforce";

struct ram_layout machine_ram_layout(uint64_t bytes)
{
	if (bytes <= HOLE_START)
		return (struct ram_layout){1, {{{0}, bytes}}};
	return (struct ram_layout){2, {{{0}, HOLE_START}, {{HOLE_END}, bytes - HOLE_START}}};
}

struct device_place machine_slot(enum slot slot)
{
	return (struct device_place){false, VIRTIO_BASE + (uint64_t)slot * VIRTIO_STRIDE,
				     VIRTIO_STRIDE, IRQ_FIRST_SLOT + slot};
}

struct device_place machine_serial(void)
{
	return (struct device_place){true, PORT_SERIAL, 8, IRQ_SERIAL};
}

bool arch_has_virtualization(void)
{
	const unsigned vmx = 1U << 5, svm = 1U << 2;
	unsigned eax, ebx, ecx, edx;

	__cpuid(1, eax, ebx, ecx, edx);
	if (ecx & vmx)
		return true;
	__cpuid(0x80000001, eax, ebx, ecx, edx);
	return ecx & svm;
}

/* Rollback rewrites the guest's page tables behind KVM's back, which shadow paging would miss. */
static int check_nested_paging(struct err *err)
{
	static const char *const settings[] = {"/sys/module/kvm_intel/parameters/ept",
					       "/sys/module/kvm_amd/parameters/npt"};

	for (size_t i = 0; i < ARRAY_LEN(settings); i++) {
		SCOPED_BUF value = {0};

		if (!file_read(AT_FDCWD, settings[i], &value, 16) && value.len &&
		    (value.data[0] == 'N' || value.data[0] == '0'))
			return err_set(err, ENOTSUP,
				       "KVM runs without nested paging (load it so that %s is Y)",
				       settings[i]);
	}
	return 0;
}

int arch_check_kvm(int kvm_fd, struct err *err)
{
	int rc = HOST_REQUIRE(kvm_fd, KVM_CAP_SPLIT_IRQCHIP, err);

	if (!rc)
		rc = HOST_REQUIRE(kvm_fd, KVM_CAP_TSC_DEADLINE_TIMER, err);
	if (!rc)
		rc = HOST_REQUIRE(kvm_fd, KVM_CAP_VCPU_ATTRIBUTES, err);
	if (!rc)
		rc = HOST_REQUIRE(kvm_fd, KVM_CAP_XSAVE, err);
	return rc ? rc : check_nested_paging(err);
}

static void reset(struct vm *vm)
{
	uint8_t mode[2];
	bool warm = !ram_read(vm->ram, (struct gpa){REBOOT_MODE_WORD}, mode, sizeof(mode)) &&
		    load_le16(mode) == WARM_REBOOT;

	vm_set_end(vm, warm ? VM_PANICKED : VM_REBOOTED, "");
}

static void handle_acpi_ports(void *vm, struct bus_access *access)
{
	uint64_t port = PORT_SLEEP + access->offset;

	if (access->write && port == PORT_RESET && access->value == RESET_VALUE)
		reset(vm);
	if (access->write && port == PORT_SLEEP &&
	    access->value == (SLEEP_TYPE_OFF << 2 | SLEEP_ENABLE))
		vm_set_end(vm, VM_POWERED_OFF, "");
}

/* No keyboard, only its reset line: it is how a kernel reboots before it has read ACPI. */
static void handle_keyboard_port(void *vm, struct bus_access *access)
{
	if (access->write && access->value == KEYBOARD_RESET)
		reset(vm);
}

bool arch_handle_exit(struct vcpu *vcpu)
{
	struct kvm_run *run = vcpu->run;

	switch (run->exit_reason) {
	case KVM_EXIT_IO:
		for (size_t i = 0; i < run->io.count; i++)
			bus_dispatch(&vcpu->vm->ports, run->io.port,
				     (uint8_t *)run + run->io.data_offset + i * run->io.size,
				     run->io.size, run->io.direction == KVM_EXIT_IO_OUT);
		return true;
	case KVM_EXIT_SHUTDOWN:
		vm_set_end(vcpu->vm, VM_CRASHED, "triple fault");
		return true;
	case KVM_EXIT_IOAPIC_EOI:
		return true;
	default:
		return false;
	}
}

int arch_vm_type(const struct vm *vm, struct err *err)
{
	(void)vm;
	(void)err;
	return 0;
}

int arch_create_vm(struct vm *vm, struct err *err)
{
	struct kvm_enable_cap split = {.cap = KVM_CAP_SPLIT_IRQCHIP, .args = {IOAPIC_PINS}};
	struct device_place ioapic = {false, IOAPIC_BASE, PAGE_BYTES, 0};

	vm->arch = calloc(1, sizeof(*vm->arch));
	if (!vm->arch)
		return err_sys(err, ENOMEM, "cannot create the VM");
	ioapic_init(&vm->arch->ioapic, vm->fd);
	if (ioctl(vm->fd, KVM_SET_TSS_ADDR, TSS_BASE))
		return err_sys(err, errno, "KVM refused KVM_SET_TSS_ADDR");

	int rc = KVM_CALL(vm->fd, KVM_ENABLE_CAP, &split, err);

	if (!rc)
		rc = vm_attach(vm, ioapic, ioapic_handle, &vm->arch->ioapic, err);
	if (!rc)
		rc = vm_attach(vm, (struct device_place){true, PORT_SLEEP, 2, 0}, handle_acpi_ports,
			       vm, err);
	if (!rc)
		rc = vm_attach(vm, (struct device_place){true, PORT_KEYBOARD, 1, 0},
			       handle_keyboard_port, vm, err);
	return rc;
}

static int match_tsc_frequency(struct vm *vm, struct err *err)
{
	int host_khz = KVM_CALL(vm->vcpu[0].fd, KVM_GET_TSC_KHZ, NULL, err);

	if (host_khz <= 0)
		return err_set(err, ENOTSUP, "KVM does not know this host's TSC frequency");
	if (!vm->arch->tsc_khz)
		vm->arch->tsc_khz = (uint32_t)host_khz;

	int64_t ppm = llabs((int64_t)vm->arch->tsc_khz - host_khz) * 1000000 / host_khz;

	if (ppm <= TSC_SAME_PPM)
		return 0;
	if (ioctl(vm->kvm_fd, KVM_CHECK_EXTENSION, KVM_CAP_TSC_CONTROL) > 0) {
		unsigned scaled = 0;

		while (scaled < vm->cpus && !ioctl(vm->vcpu[scaled].fd, KVM_SET_TSC_KHZ,
						   (unsigned long)vm->arch->tsc_khz))
			scaled++;
		if (scaled == vm->cpus)
			return 0;
	} else if (ppm <= TSC_TOLERABLE_PPM) {
		return 0;
	}
	return err_set(err, ENOEXEC,
		       "it needs a TSC of %u kHz, and this host cannot scale its own from %d kHz",
		       vm->arch->tsc_khz, host_khz);
}

int host_describe_baseline(int kvm_fd, struct err *detail)
{
	struct cpu_model host;
	int rc = cpu_model_of_host(&host, kvm_fd, detail);

	if (rc)
		return rc;
	for (enum cpu_baseline baseline = BASELINE_V4; baseline >= BASELINE_V2; baseline--) {
		struct cpu_model model = host;

		if (!baseline_apply(&model, baseline, detail)) {
			err_format(detail, 0, "the highest --cpu-baseline here is %s",
				   cpu_baseline_name(baseline));
			return 0;
		}
	}
	err_format(detail, 0, "no --cpu-baseline but host: %.*s",
		   (int)strcspn(detail->text, "(") - 1, detail->text);
	return 0;
}

static int check_stand_in(const struct vm *vm, struct err *err)
{
	const struct arch_vm *arch = vm->arch;
	struct cpu_model host;
	int rc = cpu_model_of_host(&host, vm->kvm_fd, err);

	if (rc)
		return rc;
	if (!(rc = cpu_model_check(&arch->model, &host, err)))
		return arch->baseline ? baseline_check_host(&arch->model, &host, err) : 0;
	if (arch->baseline)
		return err_set(err, rc,
			       "%.500s (it has --cpu-baseline %s; see docs/cpu-baselines.md)",
			       err->text, cpu_baseline_name(arch->baseline));
	return err_set(err, rc,
		       "%.500s (hosts of one vendor can share what is booted with --cpu-baseline)",
		       err->text);
}

static int choose_model(struct vm *vm, const struct vm_config *config, struct err *err)
{
	struct arch_vm *arch = vm->arch;
	struct fields in = fields_of(config->saved);

	if (!config->saved.len) {
		int rc = cpu_model_of_host(&arch->model, vm->kvm_fd, err);

		arch->baseline = config->baseline;
		return rc || !arch->baseline ? rc
					     : baseline_apply(&arch->model, arch->baseline, err);
	}
	if (has_field(&in, VM_STATE_BASELINE)) {
		arch->baseline =
			(enum cpu_baseline)get_u64_max(&in, VM_STATE_BASELINE, BASELINE_V4);
		in.bad |= arch->baseline < BASELINE_V2;
	}
	arch->tsc_khz = (uint32_t)get_u64_max(&in, VM_STATE_TSC_KHZ, INT32_MAX);
	if (cpu_model_decode(&arch->model, get_bytes(&in, VM_STATE_CPUID)) || in.bad ||
	    !arch->tsc_khz)
		return err_set(err, EBADMSG, "its CPU model is damaged");
	return config->saved_here ? 0 : check_stand_in(vm, err);
}

int arch_init_vcpus(struct vm *vm, const struct vm_config *config, struct err *err)
{
	/* Or a guest could turn on paravirtual features whose state no snapshot holds. */
	struct kvm_enable_cap enforce = {.cap = KVM_CAP_ENFORCE_PV_FEATURE_CPUID, .args = {1}};
	int rc = choose_model(vm, config, err);

	for (unsigned i = 0; !rc && i < vm->cpus; i++) {
		rc = cpu_model_apply(&vm->arch->model, &vm->vcpu[i], err);
		if (!rc)
			rc = KVM_CALL(vm->vcpu[i].fd, KVM_ENABLE_CAP, &enforce, err);
	}
	return rc ? rc : match_tsc_frequency(vm, err);
}
