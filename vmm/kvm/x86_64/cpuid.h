/* The CPU that a guest sees: the host's, less whatever a snapshot could not carry. */
#pragma once

#include <linux/kvm.h>

#include "vmm/kvm/vm.h"

#define CPU_MODEL_MAX_LEAVES 128

/* The same for every vCPU: ids and topology are filled in when it is applied. */
struct cpu_model {
	uint32_t count;
	struct kvm_cpuid_entry2 leaf[CPU_MODEL_MAX_LEAVES];
};

enum cpuid_register {
	EAX,
	EBX,
	ECX,
	EDX,
};

/* 0 for a leaf that the model lacks. */
uint32_t cpu_model_word(const struct cpu_model *model, uint32_t function, uint32_t index,
			enum cpuid_register reg);

#define FEATURE_WORDS 16

/* A mask for each of the words that cpu_check.c lists. */
struct feature_set {
	uint32_t word[FEATURE_WORDS];
};

/* `names` are those of cpu_check.c, between spaces. */
void feature_set_add(struct feature_set *set, const char *names);
void cpu_model_keep_only(struct cpu_model *model, const struct feature_set *set);
void cpu_model_name_missing(const struct cpu_model *model, const struct feature_set *wanted,
			    struct buf *names);

MUST_CHECK int cpu_model_of_host(struct cpu_model *model, int kvm_fd, struct err *err);
MUST_CHECK int cpu_model_apply(const struct cpu_model *model, struct vcpu *vcpu, struct err *err);
/* -ENOEXEC, naming them, if `host` lacks features that `wanted` has. */
MUST_CHECK int cpu_model_check(const struct cpu_model *wanted, const struct cpu_model *host,
			       struct err *err);

/* Seven little-endian u32 a leaf: function, index, flags, EAX, EBX, ECX, EDX. */
void cpu_model_encode(const struct cpu_model *model, struct buf *out);
MUST_CHECK int cpu_model_decode(struct cpu_model *model, struct slice bytes);
