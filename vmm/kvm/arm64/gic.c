/* See Documentation/virt/kvm/devices/arm-vgic-v3.rst in the Linux source. */
#include "vmm/kvm/arm64/gic.h"

#include <sys/ioctl.h>

#include "vmm/kvm/arm64/arm64.h"
#include "vmm/kvm/arm64/layout.h"

#define INTERRUPTS 64
#define PRIVATE_INTERRUPTS 32

/* Offsets of the arrays that have a few bits for each interrupt. */
#define GROUP 0x80
#define SET_ENABLED 0x100
#define CLEAR_ENABLED 0x180
#define PENDING 0x200
#define SET_ACTIVE 0x300
#define PRIORITY 0x400
#define TRIGGER 0xc00
#define ROUTE 0x6000

#define ICC(crn, crm, op2) (3 << 14 | (crn) << 7 | (crm) << 3 | (op2))
#define ICC_CTLR ICC(12, 12, 4)
#define ICC_AP0R ICC(12, 8, 4)
#define ICC_AP1R ICC(12, 9, 0)

/* `count` registers, `stride` apart. */
struct run {
	uint32_t group, first, count, stride;
};

// clang-format off
#define DISTRIBUTOR(offset) {KVM_DEV_ARM_VGIC_GRP_DIST_REGS, offset, 1, 0}
#define SHARED(array, bits) {KVM_DEV_ARM_VGIC_GRP_DIST_REGS, (array) + 4 * (bits), bits, 4}
#define PRIVATE(array, bits) {KVM_DEV_ARM_VGIC_GRP_REDIST_REGS, GIC_PRIVATE_FRAME + (array), bits, 4}
#define LINE_LEVELS(first) {KVM_DEV_ARM_VGIC_GRP_LEVEL_INFO, first, 1, 0}
#define INTERFACE(first, count) {KVM_DEV_ARM_VGIC_GRP_CPU_SYSREGS, first, count, 1}
#define END {0, 0, 0, 0}

/* What decides where an interrupt goes comes before what makes it go. */
static const struct run distributor[] = {
	DISTRIBUTOR(0x8),	/* GICD_IIDR, which selects KVM's behaviour */
	DISTRIBUTOR(0x0),	/* GICD_CTLR */
	SHARED(GROUP, 1), SHARED(TRIGGER, 2), SHARED(PRIORITY, 8),
	/* KVM ignores the upper half of a route. */
	{KVM_DEV_ARM_VGIC_GRP_DIST_REGS, ROUTE + 8 * PRIVATE_INTERRUPTS, 32, 8},
	SHARED(SET_ENABLED, 1), LINE_LEVELS(PRIVATE_INTERRUPTS), SHARED(PENDING, 1),
	SHARED(SET_ACTIVE, 1),
	END,
};

static const struct run each_vcpu[] = {
	{KVM_DEV_ARM_VGIC_GRP_REDIST_REGS, 0x70, 4, 4},	/* GICR_PROPBASER and GICR_PENDBASER */
	PRIVATE(GROUP, 1), PRIVATE(PRIORITY, 8),
	PRIVATE(SET_ENABLED, 1), LINE_LEVELS(0), PRIVATE(PENDING, 1), PRIVATE(SET_ACTIVE, 1),
	INTERFACE(ICC_CTLR, 4),		/* and SRE, IGRPEN0 and IGRPEN1 */
	INTERFACE(ICC(4, 6, 0), 1),	/* PMR */
	INTERFACE(ICC(12, 8, 3), 1),	/* BPR0 */
	INTERFACE(ICC(12, 12, 3), 1),	/* BPR1 */
	INTERFACE(ICC_AP0R, 4), INTERFACE(ICC_AP1R, 4),
	END,
};
// clang-format on

/* KVM takes a u32, or a u64 for the CPU interface, whose upper halves are all reserved. */
static int access_register(struct vcpu *vcpu, unsigned long request, uint32_t group,
			   uint32_t offset, uint64_t *value)
{
	struct kvm_device_attr attribute = {
		.group = group,
		.attr = (uint64_t)vcpu_affinity(vcpu->index) << 32 | offset,
		.addr = (uintptr_t)value,
	};

	return ioctl(vcpu->vm->arch->gic_fd, request, &attribute) ? -errno : 0;
}

/* There is an active-priority register for each 32 priorities, and `control` says how many. */
static bool exists(const struct run *run, uint32_t index, uint64_t control)
{
	uint32_t priority_bits = (control >> 8 & 7) + 1;

	if (run->group != KVM_DEV_ARM_VGIC_GRP_CPU_SYSREGS ||
	    (run->first != ICC_AP0R && run->first != ICC_AP1R))
		return true;
	return index < (priority_bits == 7 ? 4U : priority_bits == 6 ? 2U : 1U);
}

/* Saves to `out`, or without one loads from `saved`. */
static int transfer(struct vcpu *vcpu, const struct run *runs, struct buf *out, struct slice saved)
{
	uint64_t control = 0;
	size_t at = 0;

	for (const struct run *run = runs; run->count; run++) {
		for (uint32_t i = 0; i < run->count; i++, at += sizeof(uint32_t)) {
			if (!out && !range_fits(at, sizeof(uint32_t), saved.len))
				return -EBADMSG;

			uint64_t value = out ? 0 : load_le32(saved.data + at);
			int rc = exists(run, i, control)
					 ? access_register(
						   vcpu,
						   out ? KVM_GET_DEVICE_ATTR : KVM_SET_DEVICE_ATTR,
						   run->group, run->first + i * run->stride, &value)
					 : 0;

			if (rc)
				return rc;
			if (run->first == ICC_CTLR && !i)
				control = value;
			if (out)
				buf_append(out, &value, sizeof(uint32_t));
		}
	}
	return out || at == saved.len ? 0 : -EBADMSG;
}

static int save(struct vcpu *vcpu, const struct run *runs, struct buf *out, struct err *err)
{
	int rc = transfer(vcpu, runs, out, (struct slice){0});

	return rc ? err_sys(err, rc, "cannot save the interrupt controller") : 0;
}

static int load(struct vcpu *vcpu, const struct run *runs, struct slice saved, struct err *err)
{
	int rc = transfer(vcpu, runs, NULL, saved);

	if (rc == -EBADMSG)
		return err_set(err, rc, "the state of its interrupt controller is damaged");
	if (rc == -EINVAL)
		return err_set(err, ENOEXEC, "it needs another kind of GIC than this host's");
	return rc ? err_sys(err, rc, "cannot load the interrupt controller") : 0;
}

int gic_save_distributor(struct vm *vm, struct buf *out, struct err *err)
{
	return save(&vm->vcpu[0], distributor, out, err);
}

int gic_load_distributor(struct vm *vm, struct slice saved, struct err *err)
{
	return load(&vm->vcpu[0], distributor, saved, err);
}

int gic_save_vcpu(struct vcpu *vcpu, struct buf *out, struct err *err)
{
	return save(vcpu, each_vcpu, out, err);
}

int gic_load_vcpu(struct vcpu *vcpu, struct slice saved, struct err *err)
{
	return load(vcpu, each_vcpu, saved, err);
}

int gic_silence(struct vm *vm, struct err *err)
{
	static const struct run shared[] = {SHARED(CLEAR_ENABLED, 1), SHARED(GIC_CLEAR_ACTIVE, 1),
					    END};
	/* Their vCPUs deactivate these: see scrub.c. */
	static const struct run private[] = {PRIVATE(CLEAR_ENABLED, 1), END};
	static const uint32_t all[] = {UINT32_MAX, UINT32_MAX};
	int rc = load(&vm->vcpu[0], shared, (struct slice){(const uint8_t *)all, 8}, err);

	for (unsigned i = 0; !rc && i < vm->cpus; i++)
		rc = load(&vm->vcpu[i], private, (struct slice){(const uint8_t *)all, 4}, err);
	return rc;
}

int gic_create(struct vm *vm, struct err *err)
{
	const uint64_t distributor_at = GIC_DISTRIBUTOR, redistributors_at = GIC_REDISTRIBUTORS;
	const uint32_t interrupts = INTERRUPTS;
	const struct kvm_device_attr steps[] = {
		{0, KVM_DEV_ARM_VGIC_GRP_ADDR, KVM_VGIC_V3_ADDR_TYPE_DIST,
		 (uintptr_t)&distributor_at},
		{0, KVM_DEV_ARM_VGIC_GRP_ADDR, KVM_VGIC_V3_ADDR_TYPE_REDIST,
		 (uintptr_t)&redistributors_at},
		{0, KVM_DEV_ARM_VGIC_GRP_NR_IRQS, 0, (uintptr_t)&interrupts},
		{0, KVM_DEV_ARM_VGIC_GRP_CTRL, KVM_DEV_ARM_VGIC_CTRL_INIT, 0},
	};
	struct kvm_create_device device = {.type = KVM_DEV_TYPE_ARM_VGIC_V3};
	int rc = KVM_CALL(vm->fd, KVM_CREATE_DEVICE, &device, err);

	if (rc == -ENODEV)
		return err_set(
			err, ENOTSUP,
			"this host cannot run Linux guests: its interrupt controller is not a "
			"GICv3 (use an emulated host: vmm lab -- vmm run ...)");
	vm->arch->gic_fd = (int)device.fd;
	for (size_t i = 0; !rc && i < ARRAY_LEN(steps); i++)
		rc = KVM_CALL(vm->arch->gic_fd, KVM_SET_DEVICE_ATTR, &steps[i], err);
	return rc;
}
