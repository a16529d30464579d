/* Whether one CPU can stand in for another. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "vmm/kvm/x86_64/cpuid.h"

enum {
	VENDOR,
	BASIC,
	EXTENDED,
	AVX_STATE,
	AMD_EXTENDED
};

#define INDEXED KVM_CPUID_FLAG_SIGNIFCANT_INDEX

static struct err err;

static struct cpu_model amd(void)
{
	return (struct cpu_model){
		5,
		{[VENDOR] = {.ebx = load_le32("Auth"),
			     .edx = load_le32("enti"),
			     .ecx = load_le32("cAMD")},
		 [BASIC] = {.function = 1, .ecx = 1},
		 [EXTENDED] = {.function = 7, .flags = INDEXED},
		 [AVX_STATE] = {.function = 0xd, .flags = INDEXED, .index = 2, .ebx = 576},
		 [AMD_EXTENDED] = {.function = 0x80000001}},
	};
}

static void a_host_with_more_features_will_do(void **state)
{
	struct cpu_model wanted = amd(), host = amd();

	(void)state;
	host.leaf[BASIC].ecx = host.leaf[EXTENDED].ebx = UINT32_MAX;
	host.leaf[BASIC].eax = 0xa00f11; /* another family */
	assert_int_equal(cpu_model_check(&wanted, &host, &err), 0);
}

static void missing_features_are_named(void **state)
{
	struct cpu_model wanted = amd(), host = amd();

	(void)state;
	wanted.leaf[BASIC].ecx |= 1U << 25 | 1U << 30;
	wanted.leaf[BASIC].edx = 1U << 26;
	wanted.leaf[EXTENDED].ebx = 1U << 5 | 1U << 6 | 1U << 16 | 1U << 31;
	wanted.leaf[EXTENDED].ecx = 1U << 22 | 1U << 31;
	wanted.leaf[EXTENDED].edx = 1U << 14 | 1U << 31;
	wanted.leaf[AMD_EXTENDED].edx = 1U << 27;
	host.count = AMD_EXTENDED;
	assert_int_equal(cpu_model_check(&wanted, &host, &err), -ENOEXEC);
	assert_string_equal(err.text,
			    "it needs CPU features that this host lacks: aes, rdrand, sse2, avx2, "
			    "CPUID.7.0:EBX[6], avx512f, avx512vl, rdpid, CPUID.7.0:ECX[31], "
			    "serialize, ssbd, rdtscp");
}

static void another_vendor_is_named(void **state)
{
	struct cpu_model wanted = amd(), host = amd();

	(void)state;
	host.leaf[VENDOR] = (struct kvm_cpuid_entry2){
		.ebx = load_le32("Genu"), .edx = load_le32("ineI"), .ecx = load_le32("ntel")};
	assert_int_equal(cpu_model_check(&wanted, &host, &err), -ENOEXEC);
	assert_non_null(strstr(err.text, "AuthenticAMD CPU, and this host's is GenuineIntel"));
}

static void registers_saved_in_another_layout_are_refused(void **state)
{
	struct cpu_model wanted = amd(), host = amd();

	(void)state;
	host.leaf[AVX_STATE].ebx += 64;
	assert_int_equal(cpu_model_check(&wanted, &host, &err), -ENOEXEC);
	assert_non_null(strstr(err.text, "XSAVE layout"));
}

static void a_model_is_decoded_only_from_whole_leaves_that_fit(void **state)
{
	struct cpu_model model = amd(), decoded = {0};
	SCOPED_BUF bytes = {0};

	(void)state;
	cpu_model_encode(&model, &bytes);
	assert_int_equal(cpu_model_decode(&decoded, buf_slice(&bytes)), 0);
	assert_memory_equal(&decoded, &model, sizeof(model));
	assert_int_equal(cpu_model_decode(&decoded, (struct slice){bytes.data, 0}), -EBADMSG);
	assert_int_equal(cpu_model_decode(&decoded, (struct slice){bytes.data, bytes.len - 1}),
			 -EBADMSG);
	for (uint32_t leaves = 0; leaves < CPU_MODEL_MAX_LEAVES; leaves += model.count)
		cpu_model_encode(&model, &bytes);
	assert_int_equal(cpu_model_decode(&decoded, buf_slice(&bytes)), -EBADMSG);
}

static void a_leaf_that_could_hide_another_is_refused(void **state)
{
	const struct kvm_cpuid_entry2 decoys[] = {
		{.function = 1, .index = 1},
		{.function = 1, .index = 1, .flags = INDEXED},
		{.function = 1},
		{.function = 7},
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_LEN(decoys); i++) {
		struct cpu_model model = {2, {decoys[i], {.function = 1}}}, decoded;
		SCOPED_BUF bytes = {0};

		cpu_model_encode(&model, &bytes);
		assert_int_equal(cpu_model_decode(&decoded, buf_slice(&bytes)), -EBADMSG);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_host_with_more_features_will_do),
		cmocka_unit_test(missing_features_are_named),
		cmocka_unit_test(another_vendor_is_named),
		cmocka_unit_test(a_leaf_that_could_hide_another_is_refused),
		cmocka_unit_test(registers_saved_in_another_layout_are_refused),
		cmocka_unit_test(a_model_is_decoded_only_from_whole_leaves_that_fit),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
