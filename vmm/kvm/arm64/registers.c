#include "vmm/kvm/arm64/registers.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/ioctl.h>

#include "vmm/kvm/arm64/arm64.h"

/* A vector register. SVE's are longer, and are never turned on. */
#define LONGEST_VALUE 16
#define MAX_REGISTERS 2048

#define MIDR ARM64_SYS_REG(3, 0, 0, 0, 0)
#define MPIDR ARM64_SYS_REG(3, 0, 0, 0, 5)
#define CSSELR ARM64_SYS_REG(3, 2, 0, 0, 0)

#define FIELD(id, name)                                                                            \
	((unsigned)(((id)&KVM_REG_ARM64_SYSREG_##name##_MASK) >>                                   \
		    KVM_REG_ARM64_SYSREG_##name##_SHIFT))

static const struct {
	uint64_t id;
	const char *name;
} names[] = {
	{MIDR, "MIDR_EL1"},
	{ARM64_SYS_REG(3, 0, 0, 0, 6), "REVIDR_EL1"},
	{ARM64_SYS_REG(3, 0, 0, 4, 0), "ID_AA64PFR0_EL1"},
	{ARM64_SYS_REG(3, 0, 0, 4, 1), "ID_AA64PFR1_EL1"},
	{ARM64_SYS_REG(3, 0, 0, 5, 0), "ID_AA64DFR0_EL1"},
	{ARM64_SYS_REG(3, 0, 0, 6, 0), "ID_AA64ISAR0_EL1"},
	{ARM64_SYS_REG(3, 0, 0, 6, 1), "ID_AA64ISAR1_EL1"},
	{ARM64_SYS_REG(3, 0, 0, 6, 2), "ID_AA64ISAR2_EL1"},
	{ARM64_SYS_REG(3, 0, 0, 7, 0), "ID_AA64MMFR0_EL1"},
	{ARM64_SYS_REG(3, 0, 0, 7, 1), "ID_AA64MMFR1_EL1"},
	{ARM64_SYS_REG(3, 0, 0, 7, 2), "ID_AA64MMFR2_EL1"},
	{ARM64_SYS_REG(3, 3, 0, 0, 1), "CTR_EL0"},
	{KVM_REG_ARM_PSCI_VERSION, "the PSCI version"},
};

static size_t value_bytes(uint64_t id)
{
	return (size_t)1 << ((id & KVM_REG_SIZE_MASK) >> KVM_REG_SIZE_SHIFT);
}

static enum register_kind kind_of(uint64_t id)
{
	uint64_t group = id & KVM_REG_ARM_COPROC_MASK;

	if (group == KVM_REG_ARM_CORE)
		return REGISTER_STATE;
	if (group != KVM_REG_ARM64_SYSREG)
		return REGISTER_MODEL; /* cache sizes and firmware */
	if (id == KVM_REG_ARM_TIMER_CNT || id == KVM_REG_ARM_PTIMER_CNT)
		return REGISTER_COUNTER;
	if (FIELD(id, OP0) == 3 && FIELD(id, CRN) == 0 && id != MPIDR && id != CSSELR)
		return REGISTER_MODEL;
	return REGISTER_STATE;
}

bool register_next(struct slice *rest, struct stored_register *reg)
{
	if (rest->len < sizeof(reg->id))
		return false;
	reg->id = load_le64(rest->data);
	reg->value = (struct slice){rest->data + sizeof(reg->id), value_bytes(reg->id)};
	if (reg->value.len > min_u64(LONGEST_VALUE, rest->len - sizeof(reg->id)))
		return false;
	*rest = (struct slice){reg->value.data + reg->value.len,
			       rest->len - sizeof(reg->id) - reg->value.len};
	return true;
}

static int transfer(struct vcpu *vcpu, unsigned long request, uint64_t id, const void *value)
{
	struct kvm_one_reg reg = {.id = id, .addr = (uintptr_t)value};

	return ioctl(vcpu->fd, request, &reg) ? -errno : 0;
}

int register_set(struct vcpu *vcpu, uint64_t id, uint64_t value, struct err *err)
{
	int rc = transfer(vcpu, KVM_SET_ONE_REG, id, &value);

	return rc ? err_sys(err, rc, "KVM refused to set register %#" PRIx64, id) : 0;
}

static int list_registers(struct vcpu *vcpu, struct buf *ids, struct err *err)
{
	struct {
		struct kvm_reg_list header;
		uint64_t id[MAX_REGISTERS];
	} list;

	list.header.n = MAX_REGISTERS;

	int rc = KVM_CALL(vcpu->fd, KVM_GET_REG_LIST, &list, err);

	if (!rc)
		buf_append(ids, list.id, list.header.n * sizeof(list.id[0]));
	return ids->failed ? err_sys(err, ENOMEM, "cannot list the registers") : rc;
}

int registers_save(struct vcpu *vcpu, enum register_kind kind, struct buf *out, struct err *err)
{
	struct buf *ids = &vcpu->vm->arch->register_ids;
	int rc = ids->len ? 0 : list_registers(vcpu, ids, err);

	for (size_t at = 0; !rc && at < ids->len; at += sizeof(uint64_t)) {
		uint64_t id = load_le64(ids->data + at);
		uint8_t pair[sizeof(id) + LONGEST_VALUE];

		if (kind_of(id) != kind)
			continue;
		store_le64(pair, id);
		rc = value_bytes(id) > LONGEST_VALUE
			     ? -E2BIG
			     : transfer(vcpu, KVM_GET_ONE_REG, id, pair + sizeof(id));
		if (rc)
			return err_sys(err, rc, "cannot save register %#" PRIx64, id);
		buf_append(out, pair, sizeof(id) + value_bytes(id));
	}
	return rc;
}

static void name_register(uint64_t id, char *name, size_t capacity)
{
	if ((id & KVM_REG_ARM_COPROC_MASK) == KVM_REG_ARM64_SYSREG)
		snprintf(name, capacity, "S%u_%u_C%u_C%u_%u", FIELD(id, OP0), FIELD(id, OP1),
			 FIELD(id, CRN), FIELD(id, CRM), FIELD(id, OP2));
	else
		snprintf(name, capacity, "register %#" PRIx64, id);
	for (size_t i = 0; i < ARRAY_LEN(names); i++)
		if (names[i].id == id)
			snprintf(name, capacity, "%s", names[i].name);
}

/*
 * Kernels differ in which registers of absent features they list, and the ID registers have settled
 * which features there are. Old ones take only the cache sizes of the core that they are running
 * on.
 */
static bool may_refuse(const struct stored_register *reg, int rc)
{
	static const uint8_t zeros[LONGEST_VALUE];

	if ((reg->id & KVM_REG_ARM_COPROC_MASK) == KVM_REG_ARM_DEMUX)
		return true;
	return rc == -ENOENT && (kind_of(reg->id) != REGISTER_MODEL ||
				 !memcmp(reg->value.data, zeros, reg->value.len));
}

static int explain_refusal(struct vcpu *vcpu, const struct stored_register *reg, struct err *err)
{
	uint64_t wanted[LONGEST_VALUE / 8] = {0}, own[LONGEST_VALUE / 8] = {0};
	char name[32];

	name_register(reg->id, name, sizeof(name));
	memcpy(wanted, reg->value.data, reg->value.len);
	if (transfer(vcpu, KVM_GET_ONE_REG, reg->id, own))
		return err_set(err, ENOEXEC, "it needs %s, which this host's CPU or KVM lacks",
			       name);
	if (kind_of(reg->id) != REGISTER_MODEL)
		return err_set(err, EBADMSG, "%s of vCPU %u is damaged", name, vcpu->index);
	return err_set(err, ENOEXEC,
		       "it needs another CPU: its %s is %#" PRIx64 ", and this host's is %#" PRIx64,
		       name, wanted[0], own[0]);
}

int registers_load(struct vcpu *vcpu, enum register_kind kind, struct slice saved, struct err *err)
{
	struct stored_register reg;
	bool sound = saved.len > 0;

	while (sound && saved.len) {
		sound = register_next(&saved, &reg) && kind_of(reg.id) == kind;

		int rc = sound ? transfer(vcpu, KVM_SET_ONE_REG, reg.id, reg.value.data) : 0;

		if (rc && !may_refuse(&reg, rc))
			return explain_refusal(vcpu, &reg, err);
	}
	return sound ? 0 : err_set(err, EBADMSG, "the state of vCPU %u is damaged", vcpu->index);
}
