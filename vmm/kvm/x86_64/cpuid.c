#include "vmm/kvm/x86_64/cpuid.h"

#include <linux/kvm_para.h>

#include "vmm/kvm/arch.h"

#define BIT(n) (1U << (n))
#define ENCODED_WORDS 7
#define KVM_MAX_LEAVES 256

/* x87, SSE, AVX, AVX-512 and PKRU. They fit the 4 KiB of KVM_GET_XSAVE, which AMX would not. */
#define SAVED_XSTATE 0x2e7U

#define OFFERED_KVM_FEATURES                                                                       \
	(BIT(KVM_FEATURE_NOP_IO_DELAY) | BIT(KVM_FEATURE_CLOCKSOURCE2) | BIT(KVM_FEATURE_PV_EOI) | \
	 BIT(KVM_FEATURE_PV_UNHALT) | BIT(KVM_FEATURE_PV_SEND_IPI) |                               \
	 BIT(KVM_FEATURE_CLOCKSOURCE_STABLE_BIT))

struct leaf_table {
	struct kvm_cpuid2 header;
	struct kvm_cpuid_entry2 leaf[KVM_MAX_LEAVES];
};

static void restrict_leaf_7(struct kvm_cpuid_entry2 *leaf)
{
	if (leaf->index == 0) {
		leaf->ebx &= ~(BIT(2) | BIT(14) | BIT(25));  /* SGX, MPX, Processor Trace */
		leaf->ecx &= ~(BIT(5) | BIT(7) | BIT(30));   /* WAITPKG, shadow stacks, SGX */
		leaf->edx &= ~(BIT(19) | BIT(20));           /* branch records, branch tracking */
		leaf->edx &= ~(BIT(22) | BIT(24) | BIT(25)); /* AMX */
	} else if (leaf->index == 1) {
		leaf->eax &= ~(BIT(17) | BIT(18) | BIT(21)); /* FRED, LKGS, AMX */
		leaf->edx &= ~(BIT(8) | BIT(21));            /* AMX, APX */
	}
}

static bool restrict_xsave_leaf(struct kvm_cpuid_entry2 *leaf)
{
	if (leaf->index == 0) {
		leaf->eax &= SAVED_XSTATE;
		leaf->edx = 0;
	} else if (leaf->index == 1) {
		leaf->eax &= ~BIT(4);      /* XFD */
		leaf->ecx = leaf->edx = 0; /* supervisor state */
	}
	return leaf->index < 32 && (SAVED_XSTATE & BIT(leaf->index));
}

/* Returns whether to keep the leaf at all. */
static bool restrict_leaf(struct kvm_cpuid_entry2 *leaf)
{
	switch (leaf->function) {
	case 1:
		leaf->ebx &= 0xffff;
		leaf->ecx &= ~(BIT(2) | BIT(4) | BIT(15));  /* performance monitoring */
		leaf->ecx &= ~(BIT(3) | BIT(5) | BIT(6));   /* MWAIT, nested VMX, SMX */
		leaf->ecx |= BIT(21) | BIT(24) | BIT(31);   /* x2APIC, TSC deadline, hypervisor */
		leaf->edx &= ~(BIT(7) | BIT(14) | BIT(21)); /* machine checks, debug store */
		return true;
	case 7:
		restrict_leaf_7(leaf);
		return true;
	case 0xd:
		return restrict_xsave_leaf(leaf);
	case KVM_CPUID_FEATURES:
		leaf->eax &= OFFERED_KVM_FEATURES;
		leaf->edx = 0;
		return true;
	case 0x80000001:
		leaf->ecx &= ~(BIT(2) | BIT(23)); /* nested SVM, performance counters */
		leaf->edx &= ~(BIT(7) | BIT(14));
		return true;
	case 0x80000007:
		/* With no invariant TSC Linux stays on kvmclock, which can move between hosts. */
		leaf->edx = 0;
		return true;
	case 0xa:        /* performance monitoring */
	case 0xb:        /* topology: made for each vCPU */
	case 0x12:       /* SGX */
	case 0x14:       /* Processor Trace */
	case 0x1d:       /* AMX */
	case 0x1e:       /* AMX */
	case 0x1f:       /* topology */
	case 0x8000000a: /* nested SVM */
	case 0x8000001f: /* memory encryption */
	case 0x80000022: /* performance monitoring */
		return false;
	default:
		return leaf->eax || leaf->ebx || leaf->ecx || leaf->edx;
	}
}

int cpu_model_of_host(struct cpu_model *model, int kvm_fd, struct err *err)
{
	struct leaf_table table = {.header.nent = KVM_MAX_LEAVES};
	int rc = KVM_CALL(kvm_fd, KVM_GET_SUPPORTED_CPUID, &table, err);

	model->count = 0;
	for (uint32_t i = 0; !rc && i < table.header.nent; i++) {
		if (!restrict_leaf(&table.leaf[i]))
			continue;
		if (model->count == CPU_MODEL_MAX_LEAVES)
			return err_set(err, E2BIG, "this CPU has too many CPUID leaves");
		model->leaf[model->count++] = table.leaf[i];
	}
	return rc;
}

/* One package, whose cores have one thread each and share only the last level of cache. */
static void set_topology(struct kvm_cpuid_entry2 *leaf, uint32_t id, uint32_t cpus,
			 uint32_t id_bits)
{
	bool last_level = (leaf->eax >> 5 & 7) >= 3;

	switch (leaf->function) {
	case 1:
		leaf->ebx = (leaf->ebx & 0xffff) | BIT(id_bits) << 16 | id << 24;
		leaf->edx = cpus > 1 ? leaf->edx | BIT(28) : leaf->edx & ~BIT(28);
		break;
	case 4:
		leaf->eax = (leaf->eax & 0x3fff) | (last_level ? BIT(id_bits) - 1 : 0) << 14 |
			    (BIT(id_bits) - 1) << 26;
		break;
	case 0x80000008:
		leaf->ecx = id_bits << 12 | (cpus - 1);
		break;
	case 0x8000001d:
		leaf->eax = (leaf->eax & 0x3fff) | (last_level ? cpus - 1 : 0) << 14;
		break;
	default:
		break;
	}
}

static struct kvm_cpuid_entry2 topology_level(uint32_t level, uint32_t shift, uint32_t count,
					      uint32_t id)
{
	return (struct kvm_cpuid_entry2){
		.function = 0xb,
		.index = level,
		.flags = KVM_CPUID_FLAG_SIGNIFCANT_INDEX,
		.eax = shift,
		.ebx = count,
		.ecx = (count ? level + 1 : 0) << 8 | level,
		.edx = id,
	};
}

int cpu_model_apply(const struct cpu_model *model, struct vcpu *vcpu, struct err *err)
{
	uint32_t cpus = vcpu->vm->cpus, id = vcpu->index, id_bits = 0, count = 0;
	struct leaf_table table;

	while (BIT(id_bits) < cpus)
		id_bits++;
	for (uint32_t i = 0; i < model->count; i++) {
		if (model->leaf[i].function == 0x8000001e)
			continue;
		table.leaf[count] = model->leaf[i];
		/* Again, since a saved model may have been made to turn on what is hidden. */
		if (restrict_leaf(&table.leaf[count]))
			set_topology(&table.leaf[count++], id, cpus, id_bits);
	}
	table.leaf[count++] = topology_level(0, 0, 1, id);
	table.leaf[count++] = topology_level(1, id_bits, cpus, id);
	table.leaf[count++] = topology_level(2, 0, 0, id);
	table.leaf[count++] =
		(struct kvm_cpuid_entry2){.function = 0x8000001e, .eax = id, .ebx = id};
	table.header = (struct kvm_cpuid2){.nent = count};
	return KVM_CALL(vcpu->fd, KVM_SET_CPUID2, &table, err);
}

void cpu_model_encode(const struct cpu_model *model, struct buf *out)
{
	for (uint32_t i = 0; i < model->count; i++) {
		const struct kvm_cpuid_entry2 *leaf = &model->leaf[i];
		const uint32_t words[ENCODED_WORDS] = {leaf->function, leaf->index, leaf->flags,
						       leaf->eax,      leaf->ebx,   leaf->ecx,
						       leaf->edx};

		buf_append(out, words, sizeof(words));
	}
}

/* KVM takes the first leaf that matches, and without this flag any index matches. */
static bool is_indexed(const struct kvm_cpuid_entry2 *leaf)
{
	return leaf->flags & KVM_CPUID_FLAG_SIGNIFCANT_INDEX;
}

/* Whether KVM could find another leaf than the one that is checked and restricted here. */
static bool is_ambiguous(const struct cpu_model *model, const struct kvm_cpuid_entry2 *leaf)
{
	if (!is_indexed(leaf) && (leaf->index || leaf->function == 7 || leaf->function == 0xd))
		return true;
	for (const struct kvm_cpuid_entry2 *other = model->leaf; other < leaf; other++)
		if (other->function == leaf->function &&
		    (other->index == leaf->index || !is_indexed(other) || !is_indexed(leaf)))
			return true;
	return false;
}

int cpu_model_decode(struct cpu_model *model, struct slice bytes)
{
	uint32_t words[ENCODED_WORDS];

	if (!bytes.len || bytes.len % sizeof(words) ||
	    bytes.len / sizeof(words) > CPU_MODEL_MAX_LEAVES)
		return -EBADMSG;
	model->count = (uint32_t)(bytes.len / sizeof(words));
	for (uint32_t i = 0; i < model->count; i++) {
		memcpy(words, bytes.data + i * sizeof(words), sizeof(words));
		model->leaf[i] = (struct kvm_cpuid_entry2){words[0], words[1], words[2], words[3],
							   words[4], words[5], words[6], {0}};
		if (is_ambiguous(model, &model->leaf[i]))
			return -EBADMSG;
	}
	return 0;
}
