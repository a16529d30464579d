/* Whether this host's CPU can stand in for the one that a snapshot was made on. */
#include "vmm/kvm/x86_64/cpuid.h"

/* `names` lists the bits from 0 up, as /proc/cpuinfo spells them; "-" for one with no name. */
static const struct feature_word {
	uint32_t function, index;
	enum cpuid_register reg;
	const char *names;
} feature_words[] = {
	{1, 0, ECX,
	 "pni pclmulqdq dtes64 monitor ds_cpl vmx smx est tm2 ssse3 cid sdbg fma cx16 xtpr pdcm - "
	 "pcid dca sse4_1 sse4_2 x2apic movbe popcnt tsc_deadline_timer aes xsave osxsave avx f16c "
	 "rdrand hypervisor"},
	{1, 0, EDX,
	 "fpu vme de pse tsc msr pae mce cx8 apic - sep mtrr pge mca cmov pat pse36 pn clflush - "
	 "dts "
	 "acpi mmx fxsr sse sse2 ss ht tm ia64 pbe"},
	{6, 0, EAX, "- - arat"},
	{7, 0, EBX,
	 "fsgsbase tsc_adjust sgx bmi1 hle avx2 - smep bmi2 erms invpcid rtm cqm - mpx rdt_a "
	 "avx512f "
	 "avx512dq rdseed adx smap avx512ifma - clflushopt clwb intel_pt avx512pf avx512er "
	 "avx512cd "
	 "sha_ni avx512bw avx512vl"},
	{7, 0, ECX,
	 "- avx512vbmi umip pku ospke waitpkg avx512_vbmi2 shstk gfni vaes vpclmulqdq avx512_vnni "
	 "avx512_bitalg tme avx512_vpopcntdq - la57 - - - - - rdpid - bus_lock_detect cldemote - "
	 "movdiri movdir64b enqcmd sgx_lc"},
	{7, 0, EDX,
	 "- - avx512_4vnniw avx512_4fmaps fsrm - - - avx512_vp2intersect - md_clear - - - "
	 "serialize - "
	 "tsxldtrk - pconfig arch_lbr ibt - amx_bf16 avx512_fp16 amx_tile amx_int8 spec_ctrl stibp "
	 "flush_l1d arch_capabilities - ssbd"},
	{7, 1, EAX, "sha512 sm3 sm4 - avx_vnni avx512_bf16 - cmpccxadd - - fzrm fsrs fsrc"},
	{7, 1, EDX, "- - - - avx_vnni_int8 avx_ne_convert"},
	{7, 2, EDX, "intel_psfd ipred_ctrl rrsba_ctrl ddpd_u bhi_ctrl mcdt_no"},
	{0xd, 0, EAX,
	 "x87-state sse-state avx-state - - opmask-state zmm-state hi-zmm-state - pkru"},
	{0xd, 1, EAX, "xsaveopt xsavec xgetbv1 xsaves xfd"},
	{0x40000001, 0, EAX,
	 "- kvm_nopiodelay - kvmclock - - kvm_pv_eoi kvm_pv_unhalt - - - kvm_pv_ipi "
	 "- - - - - - - - - - - - kvmclock_stable"},
	{0x80000001, 0, ECX,
	 "lahf_lm cmp_legacy svm extapic cr8_legacy abm sse4a misalignsse 3dnowprefetch osvw ibs "
	 "xop "
	 "skinit wdt - lwp fma4 tce - nodeid_msr - tbm topoext"},
	{0x80000001, 0, EDX,
	 "- - - - - - - - - - - syscall - - - - - - - mp nx - mmxext - - fxsr_opt pdpe1gb rdtscp - "
	 "lm 3dnowext 3dnow"},
	{0x80000008, 0, EBX,
	 "clzero - xsaveerptr - - - - - - wbnoinvd - - ibpb - ibrs stibp - - - - - - - - amd_ssbd "
	 "virt_ssbd ssb_no - amd_psfd btc_no ibpb_ret"},
	{0x80000021, 0, EAX,
	 "- - - - - verw_clear - - autoibrs - - - - - - - - - - - - - - - - - - sbpb ibpb_brtype "
	 "srso_no"},
};

_Static_assert(ARRAY_LEN(feature_words) == FEATURE_WORDS, "a set has a mask for each");

uint32_t cpu_model_word(const struct cpu_model *model, uint32_t function, uint32_t index,
			enum cpuid_register reg)
{
	for (uint32_t i = 0; i < model->count; i++) {
		const struct kvm_cpuid_entry2 *leaf = &model->leaf[i];
		const uint32_t words[] = {leaf->eax, leaf->ebx, leaf->ecx, leaf->edx};

		if (leaf->function == function && leaf->index == index)
			return words[reg];
	}
	return 0;
}

static const char *next_name(const char *name)
{
	name += strcspn(name, " ");
	return name + (*name == ' ');
}

static bool is_listed(const char *name, const char *list)
{
	size_t len = strcspn(name, " ");

	for (; *list; list = next_name(list))
		if (strcspn(list, " ") == len && !strncmp(list, name, len))
			return true;
	return false;
}

void feature_set_add(struct feature_set *set, const char *names)
{
	for (size_t i = 0; i < FEATURE_WORDS; i++) {
		uint32_t bit = 1;

		for (const char *name = feature_words[i].names; *name; name = next_name(name)) {
			set->word[i] |= is_listed(name, names) ? bit : 0;
			bit <<= 1;
		}
	}
}

void cpu_model_keep_only(struct cpu_model *model, const struct feature_set *set)
{
	for (struct kvm_cpuid_entry2 *leaf = model->leaf; leaf < model->leaf + model->count;
	     leaf++) {
		uint32_t *const words[] = {&leaf->eax, &leaf->ebx, &leaf->ecx, &leaf->edx};

		for (size_t i = 0; i < FEATURE_WORDS; i++)
			if (feature_words[i].function == leaf->function &&
			    feature_words[i].index == leaf->index)
				*words[feature_words[i].reg] &= set->word[i];
	}
}

static void name_feature(struct buf *out, const struct feature_word *word, int bit)
{
	const char *name = word->names;

	for (int i = 0; i < bit; i++)
		name = next_name(name);
	buf_printf(out, "%s", out->len ? ", " : "");
	if (*name && *name != '-')
		buf_printf(out, "%.*s", (int)strcspn(name, " "), name);
	else
		buf_printf(out, "CPUID.%X.%u:E%cX[%d]", word->function, word->index,
			   "ABCD"[word->reg], bit);
}

static uint32_t features_of(const struct cpu_model *model, const struct feature_word *word)
{
	return cpu_model_word(model, word->function, word->index, word->reg);
}

void cpu_model_name_missing(const struct cpu_model *model, const struct feature_set *wanted,
			    struct buf *names)
{
	for (size_t i = 0; i < FEATURE_WORDS; i++)
		for (uint32_t lacking = wanted->word[i] & ~features_of(model, &feature_words[i]);
		     lacking; lacking &= lacking - 1)
			name_feature(names, &feature_words[i], __builtin_ctz(lacking));
}

static void read_vendor(const struct cpu_model *model, char vendor[13])
{
	store_le32(vendor, cpu_model_word(model, 0, 0, EBX));
	store_le32(vendor + 4, cpu_model_word(model, 0, 0, EDX));
	store_le32(vendor + 8, cpu_model_word(model, 0, 0, ECX));
	vendor[12] = '\0';
}

int cpu_model_check(const struct cpu_model *wanted, const struct cpu_model *host, struct err *err)
{
	char wanted_vendor[13], host_vendor[13];
	struct feature_set needed;
	SCOPED_BUF missing = {0};

	read_vendor(wanted, wanted_vendor);
	read_vendor(host, host_vendor);
	if (strcmp(wanted_vendor, host_vendor) != 0)
		return err_set(err, ENOEXEC, "it was made on a %s CPU, and this host's is %s",
			       wanted_vendor, host_vendor);
	for (size_t i = 0; i < FEATURE_WORDS; i++)
		needed.word[i] = features_of(wanted, &feature_words[i]);
	cpu_model_name_missing(host, &needed, &missing);
	for (uint32_t component = 2; !missing.len && component < 32; component++) {
		uint32_t offset = cpu_model_word(wanted, 0xd, component, EBX);

		if (offset && offset != cpu_model_word(host, 0xd, component, EBX))
			buf_printf(&missing, "the same XSAVE layout");
	}
	if (missing.len || missing.failed)
		return err_set(err, ENOEXEC, "it needs CPU features that this host lacks: %.*s",
			       (int)missing.len, missing.len ? (char *)missing.data : "");
	return 0;
}
