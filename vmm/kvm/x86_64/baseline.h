/* CPUs that many hosts can stand in for. docs/cpu-baselines.md gives the reasons. */
#pragma once

#include "vmm/kvm/x86_64/cpuid.h"

/* Cuts a host's model down to a named baseline. -ENOTSUP, naming what it lacks, if it is below. */
MUST_CHECK int baseline_apply(struct cpu_model *model, enum cpu_baseline baseline, struct err *err);
/* What cpu_model_check leaves out, for a `wanted` that has a named baseline. */
MUST_CHECK int baseline_check_host(const struct cpu_model *wanted, const struct cpu_model *host,
				   struct err *err);
bool baseline_has_msr(uint32_t index);
/* Drops the components that the model lacks, which another host's KVM might refuse. */
void baseline_trim_xsave(const struct cpu_model *model, struct kvm_xsave *xsave);
