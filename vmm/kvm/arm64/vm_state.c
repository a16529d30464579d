/* Saving and loading the whole VM. Its counters stand still between the two. */
#include "vmm/base/fields.h"
#include "vmm/kvm/arm64/arm64.h"
#include "vmm/kvm/arm64/gic.h"

enum {
	VCPU_STATE_POWERED_OFF = 1,
	VCPU_STATE_REGISTERS = 2,
	VCPU_STATE_GIC = 3,
	VCPU_STATE_SERROR = 4, /* its syndrome, if one is pending */
};

static int save_vcpu(struct vcpu *vcpu, struct buf *out, struct err *err)
{
	struct kvm_mp_state run_state = {0};
	struct kvm_vcpu_events events = {0};
	int rc = KVM_CALL(vcpu->fd, KVM_GET_MP_STATE, &run_state, err);

	if (!rc)
		rc = KVM_CALL(vcpu->fd, KVM_GET_VCPU_EVENTS, &events, err);
	put_u64(out, VCPU_STATE_POWERED_OFF, run_state.mp_state == KVM_MP_STATE_STOPPED);
	if (events.exception.serror_pending)
		put_u64(out, VCPU_STATE_SERROR, events.exception.serror_esr);

	size_t begun = put_begin(out, VCPU_STATE_REGISTERS);

	if (!rc)
		rc = registers_save(vcpu, REGISTER_STATE, out, err);
	put_end(out, begun);
	begun = put_begin(out, VCPU_STATE_GIC);
	if (!rc)
		rc = gic_save_vcpu(vcpu, out, err);
	put_end(out, begun);
	return rc;
}

int vm_save(struct vm *vm, struct buf *out, struct err *err)
{
	put_bytes(out, VM_STATE_MODEL, vm->arch->model.data, vm->arch->model.len);
	put_u64(out, VM_STATE_COUNTER_HZ, counter_hz());

	size_t begun = put_begin(out, VM_STATE_COUNTERS);
	int rc = registers_save(&vm->vcpu[0], REGISTER_COUNTER, out, err);

	put_end(out, begun);
	begun = put_begin(out, VM_STATE_DISTRIBUTOR);
	if (!rc)
		rc = gic_save_distributor(vm, out, err);
	put_end(out, begun);
	for (unsigned i = 0; !rc && i < vm->cpus; i++) {
		begun = put_begin(out, VM_STATE_VCPU);
		rc = save_vcpu(&vm->vcpu[i], out, err);
		put_end(out, begun);
	}
	return rc;
}

int vm_check_loadable(struct vm *vm, struct slice saved, struct err *err)
{
	struct fields in = fields_of(saved);
	struct slice model = get_bytes(&in, VM_STATE_MODEL);

	if (in.bad || model.len != vm->arch->model.len ||
	    memcmp(model.data, vm->arch->model.data, model.len) != 0 ||
	    get_u64(&in, VM_STATE_COUNTER_HZ) != counter_hz())
		return err_set(err, ENOEXEC, "it has another CPU model than this sandbox");
	return 0;
}

static int raise_serror(struct vcpu *vcpu, uint64_t syndrome, struct err *err)
{
	struct kvm_vcpu_events events = {
		.exception = {.serror_pending = 1,
			      .serror_has_esr = !!syndrome,
			      .serror_esr = syndrome},
	};

	return KVM_CALL(vcpu->fd, KVM_SET_VCPU_EVENTS, &events, err);
}

static int load_vcpu(struct vcpu *vcpu, struct slice saved, struct err *err)
{
	struct fields in = fields_of(saved);
	struct slice registers = get_bytes(&in, VCPU_STATE_REGISTERS);
	struct slice gic = get_bytes(&in, VCPU_STATE_GIC);
	uint64_t syndrome = get_u64_or(&in, VCPU_STATE_SERROR, 0);
	struct kvm_mp_state run_state = {get_u64_max(&in, VCPU_STATE_POWERED_OFF, 1)
						 ? KVM_MP_STATE_STOPPED
						 : KVM_MP_STATE_RUNNABLE};

	if (in.bad)
		return err_set(err, EBADMSG, "the state of vCPU %u is damaged", vcpu->index);

	int rc = registers_load(vcpu, REGISTER_STATE, registers, err);

	if (!rc)
		rc = gic_load_vcpu(vcpu, gic, err);
	if (!rc && has_field(&in, VCPU_STATE_SERROR))
		rc = raise_serror(vcpu, syndrome, err);
	return rc ? rc : KVM_CALL(vcpu->fd, KVM_SET_MP_STATE, &run_state, err);
}

int vm_load(struct vm *vm, struct slice saved, struct err *err)
{
	struct fields in = fields_of(saved);
	struct slice counters = get_bytes(&in, VM_STATE_COUNTERS);
	struct slice distributor = get_bytes(&in, VM_STATE_DISTRIBUTOR);

	if (in.bad)
		return err_set(err, EBADMSG, "its machine state is damaged");

	int rc = vm->threads_started ? scrub_vcpus(vm, err) : 0;

	if (!rc)
		rc = gic_load_distributor(vm, distributor, err);
	for (unsigned i = 0; !rc && i < vm->cpus; i++) {
		struct slice record;

		if (!field_next_tagged(&saved, VM_STATE_VCPU, &record))
			return err_set(err, EBADMSG, "the state of vCPU %u is missing", i);
		rc = load_vcpu(&vm->vcpu[i], record, err);
	}
	/* Last, since they run from here on. */
	return rc ? rc : registers_load(&vm->vcpu[0], REGISTER_COUNTER, counters, err);
}
