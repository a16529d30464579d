/* Saving and loading one vCPU. The order of the calls matters, and each step says why. */
#include "vmm/base/fields.h"
#include "vmm/kvm/x86_64/x86.h"

#define CR0_WRITE_PROTECT (1ULL << 16)

enum {
	VCPU_STATE_RUN_STATE = VCPU_STATE_TSC_SKEW + 1,
	VCPU_STATE_REGISTERS = 3,
	VCPU_STATE_SYSTEM = 4,
	VCPU_STATE_EVENTS = 5,
	VCPU_STATE_DEBUG = 6,
	VCPU_STATE_XCR0 = 7,
	VCPU_STATE_XSAVE = 8, /* the CPU's standard XSAVE layout, less its trailing zeros */
	VCPU_STATE_LAPIC = 9, /* the first KiB of the APIC's register page */
	VCPU_STATE_MSRS = 10,
};

struct vcpu_state {
	struct kvm_mp_state run_state;
	struct kvm_regs regs;
	struct kvm_sregs sregs;
	struct kvm_vcpu_events events;
	struct kvm_debugregs debug;
	struct kvm_xcrs xcrs;
	struct kvm_lapic_state lapic;
	struct kvm_xsave xsave;
};

/* A group of members is stored as one u64 for each, in the order of its table. */
struct member {
	uint16_t offset;
	uint8_t size;
};

// clang-format off
#define M(name) {offsetof(struct vcpu_state, name), sizeof(((struct vcpu_state *)0)->name)}
#define SEGMENT(r) M(sregs.r.base), M(sregs.r.limit), M(sregs.r.selector), M(sregs.r.type), \
	M(sregs.r.present), M(sregs.r.dpl), M(sregs.r.db), M(sregs.r.s), M(sregs.r.l), \
	M(sregs.r.g), M(sregs.r.avl), M(sregs.r.unusable)

static const struct member run_state[] = {M(run_state.mp_state)};
static const struct member registers[] = {
	M(regs.rax), M(regs.rbx), M(regs.rcx), M(regs.rdx), M(regs.rsi), M(regs.rdi), M(regs.rsp),
	M(regs.rbp), M(regs.r8), M(regs.r9), M(regs.r10), M(regs.r11), M(regs.r12), M(regs.r13),
	M(regs.r14), M(regs.r15), M(regs.rip), M(regs.rflags),
};
static const struct member system_registers[] = {
	SEGMENT(cs), SEGMENT(ds), SEGMENT(es), SEGMENT(fs), SEGMENT(gs), SEGMENT(ss), SEGMENT(tr),
	SEGMENT(ldt), M(sregs.gdt.base), M(sregs.gdt.limit), M(sregs.idt.base), M(sregs.idt.limit),
	M(sregs.cr0), M(sregs.cr2), M(sregs.cr3), M(sregs.cr4), M(sregs.cr8), M(sregs.efer),
	M(sregs.apic_base),
};
static const struct member events[] = {
	M(events.exception.injected), M(events.exception.nr), M(events.exception.has_error_code),
	M(events.exception.error_code), M(events.interrupt.injected), M(events.interrupt.nr),
	M(events.interrupt.soft), M(events.interrupt.shadow), M(events.nmi.injected),
	M(events.nmi.pending), M(events.nmi.masked), M(events.smi.smm), M(events.smi.pending),
	M(events.smi.smm_inside_nmi), M(events.smi.latched_init),
};
static const struct member debug_registers[] = {
	M(debug.db[0]), M(debug.db[1]), M(debug.db[2]), M(debug.db[3]), M(debug.dr6), M(debug.dr7),
};
static const struct member xcr0[] = {M(xcrs.xcrs[0].value)};

#define GROUP(tag, table) {tag, table, ARRAY_LEN(table)}
// clang-format on

static const struct group {
	uint16_t tag;
	const struct member *member;
	size_t count;
} groups[] = {
	GROUP(VCPU_STATE_RUN_STATE, run_state),     GROUP(VCPU_STATE_REGISTERS, registers),
	GROUP(VCPU_STATE_SYSTEM, system_registers), GROUP(VCPU_STATE_EVENTS, events),
	GROUP(VCPU_STATE_DEBUG, debug_registers),   GROUP(VCPU_STATE_XCR0, xcr0),
};

static void encode(const struct vcpu_state *state, struct buf *out)
{
	size_t xsave_words = ARRAY_LEN(state->xsave.region);

	for (const struct group *group = groups; group < groups + ARRAY_LEN(groups); group++) {
		uint64_t values[ARRAY_LEN(system_registers)];

		for (size_t i = 0; i < group->count; i++) {
			values[i] = 0;
			memcpy(&values[i], (const char *)state + group->member[i].offset,
			       group->member[i].size);
		}
		put_bytes(out, group->tag, values, group->count * sizeof(values[0]));
	}
	while (xsave_words && !state->xsave.region[xsave_words - 1])
		xsave_words--;
	put_bytes(out, VCPU_STATE_XSAVE, state->xsave.region, xsave_words * sizeof(uint32_t));
	put_bytes(out, VCPU_STATE_LAPIC, state->lapic.regs, sizeof(state->lapic.regs));
}

static void decode(struct vcpu_state *state, struct fields *in)
{
	struct slice xsave = get_bytes(in, VCPU_STATE_XSAVE);

	for (const struct group *group = groups; group < groups + ARRAY_LEN(groups); group++) {
		uint64_t values[ARRAY_LEN(system_registers)];

		get_exact(in, group->tag, values, group->count * sizeof(values[0]));
		for (size_t i = 0; i < group->count; i++)
			memcpy((char *)state + group->member[i].offset, &values[i],
			       group->member[i].size);
	}
	in->bad |= xsave.len > sizeof(state->xsave.region);
	memcpy(state->xsave.region, xsave.data, min_u64(xsave.len, sizeof(state->xsave.region)));
	get_exact(in, VCPU_STATE_LAPIC, state->lapic.regs, sizeof(state->lapic.regs));
	state->xcrs.nr_xcrs = 1;
	state->events.flags = KVM_VCPUEVENT_VALID_NMI_PENDING | KVM_VCPUEVENT_VALID_SHADOW |
			      KVM_VCPUEVENT_VALID_SMM;
}

struct step {
	unsigned long request;
	const char *name;
	void *argument;
};

// clang-format off
#define STEP(request, argument) {request, #request, argument}
// clang-format on

static int run_steps(struct vcpu *vcpu, const struct step *steps, size_t count, struct err *err)
{
	int rc = 0;

	for (size_t i = 0; !rc && i < count; i++)
		rc = kvm_call(vcpu->fd, steps[i].request, steps[i].name, steps[i].argument, err);
	return rc;
}

int vcpu_save(struct vcpu *vcpu, struct buf *out, struct err *err)
{
	struct vcpu_state state = {0};
	/* The first two change registers: one takes a pending INIT, the other sets CR2 or DR6. */
	const struct step steps[] = {
		STEP(KVM_GET_MP_STATE, &state.run_state), STEP(KVM_GET_VCPU_EVENTS, &state.events),
		STEP(KVM_GET_REGS, &state.regs),          STEP(KVM_GET_SREGS, &state.sregs),
		STEP(KVM_GET_DEBUGREGS, &state.debug),    STEP(KVM_GET_XCRS, &state.xcrs),
		STEP(KVM_GET_XSAVE, &state.xsave),        STEP(KVM_GET_LAPIC, &state.lapic),
	};
	int rc = run_steps(vcpu, steps, ARRAY_LEN(steps), err);

	if (rc)
		return rc;
	if (vcpu->vm->arch->baseline)
		baseline_trim_xsave(&vcpu->vm->arch->model, &state.xsave);
	encode(&state, out);

	size_t begun = put_begin(out, VCPU_STATE_MSRS);

	rc = msrs_save(&vcpu->vm->arch->msrs, vcpu, out, err);
	put_end(out, begun);
	return rc;
}

/* KVM flushes the guest's TLB only when a control register changes, so make one change. */
static int flush_tlb(struct vcpu *vcpu, struct kvm_sregs sregs, struct err *err)
{
	sregs.cr0 ^= CR0_WRITE_PROTECT;
	return KVM_CALL(vcpu->fd, KVM_SET_SREGS, &sregs, err);
}

int vcpu_load(struct vcpu *vcpu, struct slice saved, uint64_t tsc, struct err *err)
{
	struct vcpu_state state = {0};
	struct fields in = fields_of(saved);
	struct slice msrs = get_bytes(&in, VCPU_STATE_MSRS);
	/*
	 * The LAPIC needs its base from the system registers. The TSC deadline, last of the MSRs,
	 * is dropped unless the LAPIC is in that timer mode. Setting registers clears pending
	 * events.
	 */
	const struct step before_msrs[] = {
		STEP(KVM_SET_SREGS, &state.sregs),     STEP(KVM_SET_REGS, &state.regs),
		STEP(KVM_SET_XCRS, &state.xcrs),       STEP(KVM_SET_XSAVE, &state.xsave),
		STEP(KVM_SET_DEBUGREGS, &state.debug), STEP(KVM_SET_LAPIC, &state.lapic),
	};
	const struct step after_msrs[] = {
		STEP(KVM_SET_MP_STATE, &state.run_state),
		STEP(KVM_SET_VCPU_EVENTS, &state.events),
	};

	decode(&state, &in);
	if (in.bad)
		return err_set(err, EBADMSG, "the state of vCPU %u is damaged", vcpu->index);

	int rc = vcpu->vm->threads_started ? flush_tlb(vcpu, state.sregs, err) : 0;

	if (!rc)
		rc = run_steps(vcpu, before_msrs, ARRAY_LEN(before_msrs), err);
	if (!rc)
		rc = msrs_load(&vcpu->vm->arch->msrs, vcpu, msrs, tsc, err);
	return rc ? rc : run_steps(vcpu, after_msrs, ARRAY_LEN(after_msrs), err);
}
