/*
 * A rollback rewrites page tables and code behind the vCPUs' backs, and KVM has no request that
 * empties their TLBs. Nor does it let us deactivate a timer's interrupt, which would then never
 * come again. So each vCPU runs a few instructions of ours, from a page that it cannot write.
 */
#include <sys/mman.h>

#include "vmm/kvm/arm64/arm64.h"
#include "vmm/kvm/arm64/gic.h"
#include "vmm/kvm/arm64/layout.h"

#define SCTLR ARM64_SYS_REG(3, 0, 1, 0, 0)
#define SCTLR_MMU_OFF 0x30d00800

/* Hidden, or both would be reached through the GOT, where ld gives local labels one entry. */
extern __attribute__((visibility("hidden"))) const uint8_t scrub_code[], scrub_code_end[];
__asm__(".pushsection .rodata\n"
	".balign 4\n"
	"scrub_code:\n"
	"	mov w1, #-1\n"
	"	str w1, [x0]\n"
	"	tlbi vmalle1is\n"
	"	ic ialluis\n"
	"	dsb ish\n"
	"	isb\n"
	"	adr x0, scrub_code\n"
	"	str wzr, [x0]\n" /* a write to a read-only slot comes to us as MMIO */
	"scrub_code_end:\n"
	".popsection\n");

/* The guest can read the whole page, so nothing else may be in it. */
int scrub_map_code(struct vm *vm, struct err *err)
{
	size_t bytes = vm->ram->grain * PAGE_BYTES;
	void *page = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct kvm_userspace_memory_region slot = {
		.slot = RAM_MAX_REGIONS,
		.flags = KVM_MEM_READONLY,
		.guest_phys_addr = SCRUB_CODE,
		.memory_size = bytes,
		.userspace_addr = (uintptr_t)page,
	};

	if (page == MAP_FAILED)
		return err_sys(err, errno, "cannot create the VM");
	memcpy(page, scrub_code, (uintptr_t)scrub_code_end - (uintptr_t)scrub_code);
	return KVM_CALL(vm->fd, KVM_SET_USER_MEMORY_REGION, &slot, err);
}

static int aim_at_code(struct vcpu *vcpu, struct err *err)
{
	const uint64_t redistributor = GIC_REDISTRIBUTORS + vcpu->index * GIC_REDISTRIBUTOR_BYTES;
	const uint64_t settings[][2] = {
		{CORE_REGISTER(regs.pstate), PSTATE_KERNEL_MASKED},
		{CORE_REGISTER(regs.pc), SCRUB_CODE},
		{CORE_REGISTER(regs.regs[0]), redistributor + GIC_PRIVATE_FRAME + GIC_CLEAR_ACTIVE},
		{SCTLR, SCTLR_MMU_OFF},
	};
	struct kvm_mp_state runnable = {KVM_MP_STATE_RUNNABLE};
	int rc = KVM_CALL(vcpu->fd, KVM_SET_MP_STATE, &runnable, err);

	for (size_t i = 0; !rc && i < ARRAY_LEN(settings); i++)
		rc = register_set(vcpu, settings[i][0], settings[i][1], err);
	return rc;
}

int scrub_vcpus(struct vm *vm, struct err *err)
{
	/* First, so that each vCPU also drops the interrupts that KVM has queued for it. */
	int rc = gic_silence(vm, err);

	for (unsigned i = 0; !rc && i < vm->cpus; i++)
		rc = aim_at_code(&vm->vcpu[i], err);
	return rc ? rc : vm_run_errand(vm, err);
}
