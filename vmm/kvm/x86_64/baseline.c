#include "vmm/kvm/x86_64/baseline.h"

#include <linux/kvm_para.h>

#include "vmm/kvm/x86_64/msr.h"

/* Twice what the largest guest reaches, as Linux's defence against L1TF needs, and no CPU has
 * fewer. */
#define PHYSICAL_BITS 39U
#define LINEAR_BITS 48U
#define LAST_BASIC_LEAF 0xd
#define LAST_EXTENDED_LEAF 0x80000021
#define FIRST_BRAND_LEAF 0x80000002
#define BRAND_LEAVES 3

#define XSAVE_HEADER_OFFSET 512
#define XSAVE_LEGACY_BYTES 576 /* x87, SSE and the header */

/* Skylake-SP: of the server models, Linux suspects this one of the most. */
#define INTEL_SIGNATURE 0x50654
#define SIGNATURE_FAMILY_BITS 0x0ff00f00U
#define SIGNATURE_FIRST_MODEL 0x11
#define FAMILY_ZEN 0x17
#define FAMILY_ZEN_5 0x1a

/* Each adds to the one before. A host must have them all. */
static const struct level {
	const char *psabi;
	const char *usual;    /* what every server CPU of the level has besides */
	const char *on_intel; /* the same, where only Intel's all do */
} levels[] = {
	[BASELINE_V2] = {"fpu cx8 cmov mmx fxsr sse sse2 syscall lm cx16 lahf_lm popcnt pni ssse3 "
			 "sse4_1 sse4_2",
			 "de pse tsc msr pae apic sep mtrr pge pat pse36 clflush nx rdtscp aes "
			 "pclmulqdq xsave x87-state sse-state",
			 "pcid"},
	[BASELINE_V3] = {"avx avx2 bmi1 bmi2 f16c fma abm movbe avx-state",
			 "rdrand fsgsbase xsaveopt", "invpcid erms"},
	[BASELINE_V4] = {"avx512f avx512bw avx512cd avx512dq avx512vl opmask-state zmm-state "
			 "hi-zmm-state",
			 "adx rdseed clflushopt clwb 3dnowprefetch xsavec xgetbv1", ""},
};

static const char from_kvm[] = "x2apic tsc_deadline_timer hypervisor arat kvm_nopiodelay kvmclock "
			       "kvm_pv_eoi kvm_pv_unhalt kvm_pv_ipi kvmclock_stable";

/*
 * A guest gets those that its first host has, and then needs them of every other. Nothing that
 * claims an immunity is among them, and so arch_capabilities is not.
 */
static const char defences[] = "smep smap umip md_clear flush_l1d spec_ctrl stibp ssbd intel_psfd "
			       "ipred_ctrl rrsba_ctrl ddpd_u bhi_ctrl ibpb ibrs amd_ssbd virt_ssbd "
			       "amd_psfd verw_clear ibpb_brtype";

static bool is_intel(const struct cpu_model *model)
{
	return cpu_model_word(model, 0, 0, EBX) == load_le32("Genu");
}

static uint32_t family_of(const struct cpu_model *model)
{
	uint32_t signature = cpu_model_word(model, 1, 0, EAX);

	return (signature >> 8 & 0xf) + (signature >> 20 & 0xff);
}

static uint32_t physical_bits(const struct cpu_model *model)
{
	return cpu_model_word(model, 0x80000008, 0, EAX) & 0xff;
}

/* Linux takes some immunities from the model's number, so this is the one that has the fewest. */
static uint32_t choose_signature(const struct cpu_model *host)
{
	uint32_t own = cpu_model_word(host, 1, 0, EAX);

	if (is_intel(host))
		return INTEL_SIGNATURE;
	return family_of(host) < FAMILY_ZEN ? own
					    : (own & SIGNATURE_FAMILY_BITS) | SIGNATURE_FIRST_MODEL;
}

static uint32_t xsave_bytes(const struct cpu_model *model)
{
	uint32_t components = cpu_model_word(model, 0xd, 0, EAX);
	uint64_t end = XSAVE_LEGACY_BYTES;

	for (uint32_t i = 2; i < 32; i++)
		if (components >> i & 1)
			end = max_u64(end, (uint64_t)cpu_model_word(model, 0xd, i, EBX) +
						   cpu_model_word(model, 0xd, i, EAX));
	return (uint32_t)min_u64(end, sizeof(struct kvm_xsave));
}

/* Sets what is not a word of features, in a leaf of `masked`. Returns whether to keep it. */
static bool shape_leaf(struct kvm_cpuid_entry2 *leaf, const struct cpu_model *masked)
{
	switch (leaf->function) {
	case 0:
		leaf->eax = LAST_BASIC_LEAF;
		return true;
	case 1:
	case 0x80000001:
		leaf->eax = leaf->eax ? choose_signature(masked) : 0;
		leaf->ebx &= leaf->function == 1 ? 0xff00 : 0; /* the size of a cache line */
		return true;
	case 7:
		leaf->eax = leaf->index ? 0 : (uint32_t)min_u64(leaf->eax, 2);
		if (leaf->index)
			leaf->ebx = leaf->ecx = 0;
		return leaf->index <= 2;
	case 0xd:
		if (!leaf->index)
			leaf->ebx = leaf->ecx = xsave_bytes(masked);
		else if (leaf->index == 1) /* KVM works it out, where there is XSAVEC */
			leaf->ebx = 0;
		return leaf->index < 32 && cpu_model_word(masked, 0xd, 0, EAX) >> leaf->index & 1;
	case 0x80000000:
		leaf->eax = LAST_EXTENDED_LEAF;
		return true;
	case 0x80000008:
		leaf->eax = LINEAR_BITS << 8 | PHYSICAL_BITS;
		leaf->edx = 0;
		return true;
	case 6:
	case 0x80000021:
		leaf->ebx = leaf->ecx = leaf->edx = 0;
		return true;
	case 2: /* these four describe caches, which only tuning depends on */
	case 4:
	case 0x80000005:
	case 0x80000006:
	case KVM_CPUID_SIGNATURE:
	case KVM_CPUID_FEATURES:
		return true;
	default:
		return false;
	}
}

static void add_brand(struct cpu_model *model, enum cpu_baseline baseline)
{
	char brand[BRAND_LEAVES][16] = {0};

	memcpy(brand, cpu_baseline_name(baseline), strlen(cpu_baseline_name(baseline)));
	for (uint32_t i = 0; i < BRAND_LEAVES && model->count < CPU_MODEL_MAX_LEAVES; i++)
		model->leaf[model->count++] = (struct kvm_cpuid_entry2){
			.function = FIRST_BRAND_LEAF + i,
			.eax = load_le32(brand[i]),
			.ebx = load_le32(brand[i] + 4),
			.ecx = load_le32(brand[i] + 8),
			.edx = load_le32(brand[i] + 12),
		};
}

int baseline_apply(struct cpu_model *model, enum cpu_baseline baseline, struct err *err)
{
	struct feature_set wanted = {0};
	struct cpu_model masked = *model;
	SCOPED_BUF missing = {0};

	feature_set_add(&wanted, from_kvm);
	for (const struct level *level = &levels[BASELINE_V2]; level <= &levels[baseline];
	     level++) {
		feature_set_add(&wanted, level->psabi);
		feature_set_add(&wanted, level->usual);
		feature_set_add(&wanted, is_intel(model) ? level->on_intel : "");
	}
	cpu_model_name_missing(model, &wanted, &missing);
	if (physical_bits(model) < PHYSICAL_BITS)
		buf_printf(&missing, "%s%u-bit physical addresses", missing.len ? ", " : "",
			   PHYSICAL_BITS);
	if (missing.len || missing.failed)
		return err_set(err, ENOTSUP,
			       "this host's CPU is below %s: it lacks %.*s (vmm doctor names the "
			       "highest --cpu-baseline that it offers)",
			       cpu_baseline_name(baseline), (int)missing.len,
			       missing.len ? (char *)missing.data : "");
	feature_set_add(&wanted, defences);
	cpu_model_keep_only(&masked, &wanted);
	model->count = 0;
	for (uint32_t i = 0; i < masked.count; i++) {
		model->leaf[model->count] = masked.leaf[i];
		model->count += shape_leaf(&model->leaf[model->count], &masked);
	}
	add_brand(model, baseline);
	return 0;
}

int baseline_check_host(const struct cpu_model *wanted, const struct cpu_model *host,
			struct err *err)
{
	if (physical_bits(host) < physical_bits(wanted))
		return err_set(err, ENOEXEC,
			       "it needs %u-bit physical addresses, and this host's have %u",
			       physical_bits(wanted), physical_bits(host));
	/* Before Zen 5, each family needs a return thunk of its own, which Linux chose at boot. */
	if (!is_intel(host) && family_of(host) < FAMILY_ZEN_5 &&
	    family_of(host) != family_of(wanted))
		return err_set(err, ENOEXEC,
			       "its kernel's defences against speculation are for CPU family %#x, "
			       "and would not hold on this host's %#x",
			       family_of(wanted), family_of(host));
	return 0;
}

bool baseline_has_msr(uint32_t index)
{
	static const struct msr_range kept[] = {
		{0x48, 0x48},   /* SPEC_CTRL */
		{0xce, 0xce},   /* PLATFORM_INFO, which KVM emulates everywhere */
		{0x140, 0x140}, /* CPUID faulting: the same */
		{0x174, 0x176}, /* SYSENTER */
		{MSR_MISC_ENABLE, MSR_MISC_ENABLE},
		{0x200, 0x277}, /* MTRRs and PAT */
		{MSR_MTRR_DEFAULT_TYPE, MSR_MTRR_DEFAULT_TYPE},
		{MSR_KVM_SYSTEM_TIME_NEW, MSR_KVM_SYSTEM_TIME_NEW},
		{MSR_KVM_PV_EOI_EN, MSR_KVM_PV_EOI_EN},
		{0xc0000081, 0xc0000084}, /* SYSCALL */
		{0xc0000102, 0xc0000103}, /* KERNEL_GS_BASE and TSC_AUX */
		{0xc001011f, 0xc001011f}, /* VIRT_SPEC_CTRL */
	};

	return msr_is_in(index, kept, ARRAY_LEN(kept));
}

void baseline_trim_xsave(const struct cpu_model *model, struct kvm_xsave *xsave)
{
	uint32_t *in_use = &xsave->region[XSAVE_HEADER_OFFSET / sizeof(uint32_t)];
	uint32_t kept_bytes = xsave_bytes(model);

	in_use[0] &= cpu_model_word(model, 0xd, 0, EAX);
	in_use[1] = 0;
	memset((char *)xsave->region + kept_bytes, 0, sizeof(xsave->region) - kept_bytes);
}
