/*
 * Linux's boot protocol; see Documentation/arch/arm64/booting.rst in its source. RAM starts with
 * the device tree, then has the kernel, and its first GiB ends with the initramfs.
 */
#include "vmm/kvm/arm64/arm64.h"
#include "vmm/kvm/arm64/device_tree.h"
#include "vmm/kvm/arm64/image.h"
#include "vmm/kvm/arm64/layout.h"
#include "vmm/kvm/boot_files.h"

#define DEVICE_TREE_BYTES (16 * KIB)
#define MAX_CMDLINE 2047

int machine_load_kernel(struct ram *ram, const struct boot_source *source, struct gpa *entry,
			struct err *err)
{
	uint64_t tree[DEVICE_TREE_BYTES / sizeof(uint64_t)] = {0}; /* libfdt wants it aligned */
	uint64_t top = RAM_START + min_u64(ram->size, GIB), kernel_end = 0;
	struct boot_choices choices;
	SCOPED_BUF cmdline = {0};
	int rc = arm64_image_load(ram, source->kernel_fd, top, entry, &kernel_end, err);

	if (rc)
		return err_wrap(err, rc, "cannot load the kernel %s", source->kernel_name);
	rc = join_cmdline(source, MAX_CMDLINE, &cmdline, err);
	if (rc || (rc = load_initrds(ram, source, kernel_end, top, &choices.initrd, err)))
		return rc;
	choices.cmdline = (const char *)cmdline.data;

	int len = device_tree_write(tree, sizeof(tree), ram, source, &choices);

	if (len < 0 || ram_write(ram, (struct gpa){RAM_START}, tree, (uint64_t)len))
		return err_sys(err, ENOMEM, "cannot describe the machine to the kernel");
	return 0;
}

int vm_boot(struct vm *vm, struct gpa entry, struct err *err)
{
	struct vcpu *first = &vm->vcpu[0];
	int rc = register_set(first, CORE_REGISTER(regs.pstate), PSTATE_KERNEL_MASKED, err);

	if (!rc)
		rc = register_set(first, CORE_REGISTER(regs.regs[0]), RAM_START, err);
	return rc ? rc : register_set(first, CORE_REGISTER(regs.pc), entry.value, err);
}
