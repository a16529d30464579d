/* The CPU model in a snapshot, and its comparison with a host's. */
#include "tests/fuzz/fuzz.h"
#include "vmm/kvm/x86_64/cpuid.h"

enum {
	SAVED_LEAF = 1,
	HOST_LEAF
};

static bool decode(struct cpu_model *model, struct slice input, uint16_t tag)
{
	SCOPED_BUF bytes = {0};
	SCOPED_BUF again = {0};

	for (struct slice leaf; field_next_tagged(&input, tag, &leaf);)
		buf_append(&bytes, leaf.data, leaf.len);
	if (cpu_model_decode(model, buf_slice(&bytes)))
		return false;
	cpu_model_encode(model, &again);
	check(again.len == bytes.len && !memcmp(again.data, bytes.data, bytes.len));
	return true;
}

void fuzz_one(struct slice input)
{
	struct cpu_model saved, host;
	struct err err;

	if (!decode(&saved, input, SAVED_LEAF) || !decode(&host, input, HOST_LEAF))
		return;

	int rc = cpu_model_check(&saved, &host, &err);

	check(!rc || (rc == -ENOEXEC && strlen(err.text)));
}

void fuzz_seeds(void)
{
	const uint32_t functions[] = {0, 1, 7, 0xd, 0x80000001, 0x80000008};
	struct buf seed = {0};

	for (uint16_t tag = SAVED_LEAF; tag <= HOST_LEAF; tag++)
		for (size_t i = 0; i < ARRAY_LEN(functions); i++)
			put_bytes(&seed, tag, (uint32_t[]){functions[i], 0, 0, 7, 7, 7, 7}, 28);
	seed_add(&seed);
}
