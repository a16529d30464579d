/* What named baselines leave of a CPU. The masks here are numbers, and the product's are names. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "vmm/kvm/x86_64/baseline.h"

#define INTEL "GenuineIntel"
#define AMD "AuthenticAMD"
#define SAPPHIRE_RAPIDS 0x806f8
#define ROME 0x830f10
#define MILAN 0xa00f11
#define GENOA 0xa10f11
#define TURIN 0xb00f21
#define ALL UINT32_MAX

static struct err err;

static struct kvm_cpuid_entry2 *leaf_of(struct cpu_model *model, uint32_t function, uint32_t index)
{
	for (uint32_t i = 0; i < model->count; i++)
		if (model->leaf[i].function == function && model->leaf[i].index == index)
			return &model->leaf[i];
	model->leaf[model->count] = (struct kvm_cpuid_entry2){
		function, index, KVM_CPUID_FLAG_SIGNIFCANT_INDEX, ALL, ALL, ALL, ALL, {0}};
	return &model->leaf[model->count++];
}

/* It has every feature there could be. */
static struct cpu_model richest(const char *vendor, uint32_t signature)
{
	const uint32_t functions[] = {6,          7,          0xd,        0x24,
				      0x40000001, 0x80000001, 0x80000008, 0x80000021};
	const uint32_t components[][3] = {
		{2, 256, 576}, {5, 64, 1088}, {6, 512, 1152}, {7, 1024, 1664}, {9, 8, 2688}};
	struct cpu_model model = {1,
				  {{.ebx = load_le32(vendor),
				    .edx = load_le32(vendor + 4),
				    .ecx = load_le32(vendor + 8)}}};

	leaf_of(&model, 1, 0)->eax = signature;
	for (size_t i = 0; i < ARRAY_LEN(functions); i++)
		leaf_of(&model, functions[i], 0);
	for (uint32_t index = 1; index <= 3; index++)
		leaf_of(&model, 7, index);
	leaf_of(&model, 0xd, 1);
	for (size_t i = 0; i < ARRAY_LEN(components); i++) {
		leaf_of(&model, 0xd, components[i][0])->eax = components[i][1];
		leaf_of(&model, 0xd, components[i][0])->ebx = components[i][2];
	}
	return model;
}

static struct cpu_model cut_to(enum cpu_baseline baseline, struct cpu_model model)
{
	assert_int_equal(baseline_apply(&model, baseline, &err), 0);
	return model;
}

static void each_level_has_exactly_its_features(void **state)
{
	static const struct {
		uint32_t function, index;
		enum cpuid_register reg;
		uint32_t v2_v3_v4[3];
	} words[] = {
		{1, 0, ECX, {0x87ba2203, 0xf7fa3203, 0xf7fa3203}},
		{1, 0, EDX, {0x078bbb7d, 0x078bbb7d, 0x078bbb7d}},
		{7, 0, EBX, {0x00100080, 0x001007a9, 0xd19f07a9}},
		{7, 0, ECX, {4, 4, 4}},
		{7, 0, EDX, {0x9c000400, 0x9c000400, 0x9c000400}}, /* no ARCH_CAPABILITIES */
		{7, 1, EAX, {0, 0, 0}},
		{7, 1, EBX, {0, 0, 0}},
		{7, 2, EDX, {0x1f, 0x1f, 0x1f}}, /* no MCDT_NO */
		{7, 3, EDX, {0, 0, 0}},
		{0xd, 0, EAX, {3, 7, 0xe7}},
		{0xd, 0, ECX, {576, 832, 2688}},
		{0xd, 1, EAX, {0, 1, 7}},
		{0xd, 2, EAX, {0, 256, 256}},
		{0xd, 7, EAX, {0, 0, 1024}},
		{0xd, 9, EAX, {0, 0, 0}},
		{0x24, 0, EBX, {0, 0, 0}},
		{0x40000001, 0, EAX, {0x010008ca, 0x010008ca, 0x010008ca}},
		{0x80000001, 0, ECX, {1, 0x21, 0x121}},
		{0x80000001, 0, EDX, {0x28100800, 0x28100800, 0x28100800}},
		{0x80000008, 0, EAX, {0x3027, 0x3027, 0x3027}},
		{0x80000008, 0, EBX, {0x1300d000, 0x1300d000, 0x1300d000}}, /* no SSB_NO, BTC_NO */
		{0x80000021, 0, EAX, {0x10000020, 0x10000020, 0x10000020}}, /* no SRSO_NO */
		{0x80000021, 0, ECX, {0, 0, 0}},                            /* no TSA_*_NO */
	};

	(void)state;
	for (enum cpu_baseline level = BASELINE_V2; level <= BASELINE_V4; level++) {
		struct cpu_model model = cut_to(level, richest(INTEL, SAPPHIRE_RAPIDS));

		for (size_t i = 0; i < ARRAY_LEN(words); i++)
			assert_int_equal(cpu_model_word(&model, words[i].function, words[i].index,
							words[i].reg),
					 words[i].v2_v3_v4[level - BASELINE_V2]);
		assert_int_equal(cpu_model_word(&model, 1, 0, EAX), 0x50654);
	}
}

static void a_host_below_the_level_hears_what_it_lacks(void **state)
{
	struct cpu_model host = richest(AMD, MILAN);

	(void)state;
	leaf_of(&host, 1, 0)->ecx &= ~(1U << 17); /* PCID, which only Intel's must have */
	leaf_of(&host, 7, 0)->ebx &= ~(1U << 16 | 1U << 31);
	cut_to(BASELINE_V3, host);
	assert_int_equal(baseline_apply(&host, BASELINE_V4, &err), -ENOTSUP);
	assert_non_null(strstr(err.text, "below x86-64-v4: it lacks avx512f, avx512vl ("));
	leaf_of(&host, 0x80000008, 0)->eax = 36;
	assert_int_equal(baseline_apply(&host, BASELINE_V2, &err), -ENOTSUP);
	assert_non_null(strstr(err.text, "it lacks 39-bit physical addresses ("));
}

static void a_defence_is_neither_invented_nor_lost(void **state)
{
	struct cpu_model newer = richest(INTEL, SAPPHIRE_RAPIDS), older = newer;

	(void)state;
	leaf_of(&older, 7, 2)->edx &= ~(1U << 4);

	struct cpu_model from_older = cut_to(BASELINE_V3, older);
	struct cpu_model from_newer = cut_to(BASELINE_V3, newer);

	assert_int_equal(cpu_model_check(&from_older, &older, &err), 0);
	assert_int_equal(cpu_model_check(&from_older, &newer, &err), 0);
	assert_int_equal(cpu_model_check(&from_newer, &older, &err), -ENOEXEC);
	assert_non_null(strstr(err.text, "lacks: bhi_ctrl"));
}

static int move_between(uint32_t from, uint32_t to)
{
	struct cpu_model guest = cut_to(BASELINE_V3, richest(AMD, from)), host = richest(AMD, to);

	return baseline_check_host(&guest, &host, &err);
}

static void amd_families_mix_only_where_the_defences_hold(void **state)
{
	struct cpu_model guest = cut_to(BASELINE_V3, richest(AMD, GENOA));

	(void)state;
	assert_int_equal(cpu_model_word(&guest, 1, 0, EAX), MILAN);
	assert_int_equal(move_between(GENOA, MILAN), 0);
	assert_int_equal(move_between(ROME, TURIN), 0);
	assert_int_equal(move_between(MILAN, ROME), -ENOEXEC);
	assert_int_equal(move_between(ROME, MILAN), -ENOEXEC);
	assert_int_equal(move_between(TURIN, GENOA), -ENOEXEC);
}

static void state_that_another_host_may_lack_is_left_out(void **state)
{
	struct cpu_model model = cut_to(BASELINE_V3, richest(AMD, GENOA));
	struct kvm_xsave xsave;

	(void)state;
	memset(&xsave, 0xff, sizeof(xsave));
	baseline_trim_xsave(&model, &xsave);
	assert_int_equal(load_le64(&xsave.region[512 / 4]), 7);
	for (size_t i = 576 / 4; i < ARRAY_LEN(xsave.region); i++)
		assert_int_equal(xsave.region[i], i < 832 / 4 ? ALL : 0);
	assert_true(baseline_has_msr(0x48) && baseline_has_msr(0xc0000082));
	/* The microcode's revision, ARCH_CAPABILITIES, TSX_CTRL, XSS and AMD's TSC ratio. */
	for (const uint32_t *index = (uint32_t[]){0x8b, 0x10a, 0x122, 0xda0, 0xc0000104, 0}; *index;
	     index++)
		assert_false(baseline_has_msr(*index));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(each_level_has_exactly_its_features),
		cmocka_unit_test(a_host_below_the_level_hears_what_it_lacks),
		cmocka_unit_test(a_defence_is_neither_invented_nor_lost),
		cmocka_unit_test(amd_families_mix_only_where_the_defences_hold),
		cmocka_unit_test(state_that_another_host_may_lack_is_left_out),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
