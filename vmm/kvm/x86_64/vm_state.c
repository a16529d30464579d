/* Saving and loading the whole VM. Its clocks stand still between the two. */
#include <sys/ioctl.h>

#include "vmm/base/fields.h"
#include "vmm/kvm/x86_64/x86.h"

static int transfer_tsc_offset(struct vcpu *vcpu, uint64_t *offset, bool set, struct err *err)
{
	struct kvm_device_attr attribute = {
		.group = KVM_VCPU_TSC_CTRL,
		.attr = KVM_VCPU_TSC_OFFSET,
		.addr = (uintptr_t)offset,
	};

	return set ? KVM_CALL(vcpu->fd, KVM_SET_DEVICE_ATTR, &attribute, err)
		   : KVM_CALL(vcpu->fd, KVM_GET_DEVICE_ATTR, &attribute, err);
}

static int read_tsc(struct vcpu *vcpu, uint64_t *tsc, uint64_t *offset, struct err *err)
{
	int rc = msr_read(vcpu, MSR_TSC, tsc, err);

	return rc ? rc : transfer_tsc_offset(vcpu, offset, false, err);
}

/* Tells the guest that it was stopped, so that it reports no lockup. */
static void excuse_the_pause(struct vcpu *vcpu)
{
	ioctl(vcpu->fd, KVM_KVMCLOCK_CTRL, 0); /* fails only if the guest has no kvmclock */
}

static int save_vcpus(struct vm *vm, uint64_t first_offset, struct buf *out, struct err *err)
{
	int rc = 0;

	for (unsigned i = 0; !rc && i < vm->cpus; i++) {
		size_t begun = put_begin(out, VM_STATE_VCPU);
		uint64_t offset = first_offset;

		if (i)
			rc = transfer_tsc_offset(&vm->vcpu[i], &offset, false, err);
		put_u64(out, VCPU_STATE_TSC_SKEW, offset - first_offset);
		if (!rc)
			rc = vcpu_save(&vm->vcpu[i], out, err);
		put_end(out, begun);
		excuse_the_pause(&vm->vcpu[i]);
	}
	return rc;
}

int vm_save(struct vm *vm, struct buf *out, struct err *err)
{
	struct kvm_clock_data clock = {0};
	uint64_t tsc = 0, offset = 0;
	int rc = read_tsc(&vm->vcpu[0], &tsc, &offset, err);

	if (!rc)
		rc = KVM_CALL(vm->fd, KVM_GET_CLOCK, &clock, err);
	if (rc)
		return rc;

	size_t begun = put_begin(out, VM_STATE_CPUID);

	cpu_model_encode(&vm->arch->model, out);
	put_end(out, begun);
	put_u64(out, VM_STATE_TSC_KHZ, vm->arch->tsc_khz);
	if (vm->arch->baseline)
		put_u64(out, VM_STATE_BASELINE, vm->arch->baseline);
	put_u64(out, VM_STATE_TSC, tsc);
	put_u64(out, VM_STATE_CLOCK_NS, clock.clock);
	begun = put_begin(out, VM_STATE_IOAPIC);
	ioapic_save(&vm->arch->ioapic, out);
	put_end(out, begun);
	return save_vcpus(vm, offset, out, err);
}

int vm_check_loadable(struct vm *vm, struct slice saved, struct err *err)
{
	struct fields in = fields_of(saved);
	struct slice model = get_bytes(&in, VM_STATE_CPUID);
	SCOPED_BUF own = {0};

	cpu_model_encode(&vm->arch->model, &own);
	if (in.bad || own.failed || own.len != model.len ||
	    memcmp(own.data, model.data, own.len) != 0 ||
	    get_u64(&in, VM_STATE_TSC_KHZ) != vm->arch->tsc_khz)
		return err_set(err, ENOEXEC, "it has another CPU model than this sandbox");
	return 0;
}

/*
 * The TSC is set through its offset, since KVM takes a write to the MSR that is within a second
 * of the present value as a request to synchronise, and drops it.
 */
static int load_vcpus(struct vm *vm, struct slice saved, uint64_t tsc, struct err *err)
{
	uint64_t present = 0, offset = 0;
	int rc = read_tsc(&vm->vcpu[0], &present, &offset, err);

	for (unsigned i = 0; !rc && i < vm->cpus; i++) {
		struct slice record;

		if (!field_next_tagged(&saved, VM_STATE_VCPU, &record))
			return err_set(err, EBADMSG, "the state of vCPU %u is missing", i);

		struct fields in = fields_of(record);
		uint64_t own_tsc = tsc + get_u64(&in, VCPU_STATE_TSC_SKEW);
		uint64_t own_offset = offset + (own_tsc - present);

		rc = transfer_tsc_offset(&vm->vcpu[i], &own_offset, true, err);
		if (!rc)
			rc = vcpu_load(&vm->vcpu[i], record, own_tsc, err);
		excuse_the_pause(&vm->vcpu[i]);
	}
	return rc;
}

int vm_load(struct vm *vm, struct slice saved, struct err *err)
{
	struct fields in = fields_of(saved);
	/* No KVM_CLOCK_REALTIME flag: the monotonic clock would leap by the snapshot's age. */
	struct kvm_clock_data clock = {.clock = get_u64(&in, VM_STATE_CLOCK_NS)};
	struct slice ioapic = get_bytes(&in, VM_STATE_IOAPIC);
	uint64_t tsc = get_u64(&in, VM_STATE_TSC);

	if (in.bad)
		return err_set(err, EBADMSG, "its clock state is damaged");

	int rc = ioapic_load(&vm->arch->ioapic, ioapic, err);

	if (!rc)
		rc = load_vcpus(vm, saved, tsc, err);
	return rc ? rc : KVM_CALL(vm->fd, KVM_SET_CLOCK, &clock, err);
}
