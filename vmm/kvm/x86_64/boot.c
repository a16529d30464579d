/* Linux's 64-bit boot protocol: what the kernel finds in RAM and in its registers. */
#include "vmm/kvm/boot_files.h"
#include "vmm/kvm/x86_64/kernel.h"
#include "vmm/kvm/x86_64/layout.h"
#include "vmm/kvm/x86_64/x86.h"

#define E820_RAM 1
#define E820_RESERVED 2
#define UNKNOWN_LOADER 0xff

#define PAGE_PRESENT_WRITABLE 0x3
#define PAGE_LARGE 0x80
#define TABLE_ENTRIES 512ULL

#define SELECTOR_CODE 0x10
#define SELECTOR_DATA 0x18

static const uint64_t gdt[] = {0, 0, 0x00af9b000000ffff, 0x00cf93000000ffff};

static void describe_memory(const struct ram *ram, struct boot_params *params)
{
	struct boot_e820_entry *entry = params->e820_table;

	*entry++ = (struct boot_e820_entry){0, LOW_RAM_END, E820_RAM};
	*entry++ =
		(struct boot_e820_entry){ACPI_TABLES, HIGH_RAM_START - ACPI_TABLES, E820_RESERVED};
	for (size_t i = 0; i < ram->layout.count; i++) {
		const struct ram_region *region = &ram->layout.region[i];
		uint64_t start = max_u64(region->start.value, HIGH_RAM_START);

		*entry++ = (struct boot_e820_entry){
			start, region->start.value + region->size - start, E820_RAM};
	}
	params->e820_entries = (uint8_t)(entry - params->e820_table);
}

/* Maps the first 4 GiB to themselves with 2 MiB pages. */
static int write_page_tables(struct ram *ram)
{
	uint64_t tables[6][TABLE_ENTRIES] = {0};

	tables[0][0] = (BOOT_PAGE_TABLES + PAGE_BYTES) | PAGE_PRESENT_WRITABLE;
	for (uint64_t gib = 0; gib < 4; gib++) {
		tables[1][gib] =
			(BOOT_PAGE_TABLES + (2 + gib) * PAGE_BYTES) | PAGE_PRESENT_WRITABLE;
		for (uint64_t i = 0; i < TABLE_ENTRIES; i++)
			tables[2 + gib][i] =
				(gib * GIB + i * 2 * MIB) | PAGE_LARGE | PAGE_PRESENT_WRITABLE;
	}
	return ram_write(ram, (struct gpa){BOOT_PAGE_TABLES}, tables, sizeof(tables));
}

int machine_load_kernel(struct ram *ram, const struct boot_source *source, struct gpa *entry,
			struct err *err)
{
	struct boot_params params = {.acpi_rsdp_addr = ACPI_TABLES};
	struct loaded_kernel kernel;
	struct ram_region initrd;
	SCOPED_BUF cmdline = {0};
	int rc = kernel_load(ram, source->kernel_fd, &kernel, err);

	if (rc)
		return err_wrap(err, rc, "cannot load the kernel %s", source->kernel_name);
	rc = join_cmdline(source, min_u64(kernel.header.cmdline_size, 64 * KIB), &cmdline, err);
	if (rc)
		return rc;
	params.hdr = kernel.header;
	params.hdr.type_of_loader = UNKNOWN_LOADER;
	params.hdr.cmd_line_ptr = BOOT_CMDLINE;
	describe_memory(ram, &params);
	rc = load_initrds(ram, source, kernel.end,
			  min_u64(ram->layout.region[0].size, kernel.header.initrd_addr_max + 1ULL),
			  &initrd, err);
	if (rc)
		return rc;
	params.hdr.ramdisk_image = (uint32_t)initrd.start.value;
	params.hdr.ramdisk_size = (uint32_t)initrd.size;
	if (ram_write(ram, (struct gpa){BOOT_PARAMS}, &params, sizeof(params)) ||
	    ram_write(ram, (struct gpa){BOOT_CMDLINE}, cmdline.data, cmdline.len + 1) ||
	    ram_write(ram, (struct gpa){BOOT_GDT}, gdt, sizeof(gdt)) || write_page_tables(ram) ||
	    acpi_write_tables(ram, source->cpus, source->slots))
		return err_sys(err, ENOMEM, "cannot describe the machine to the kernel");
	*entry = kernel.entry;
	return 0;
}

static int enter_long_mode(struct vcpu *vcpu, struct gpa entry, struct err *err)
{
	const uint64_t protected_mode = 0x1, math = 0x32, paging = 0x80000000;
	const uint64_t physical_address_extension = 0x20, long_mode = 0x500;
	struct kvm_segment flat = {.limit = UINT32_MAX, .present = 1, .s = 1, .g = 1};
	struct kvm_regs regs = {
		.rip = entry.value, .rsi = BOOT_PARAMS, .rsp = BOOT_STACK, .rflags = 2};
	struct kvm_sregs sregs = {0};
	int rc = KVM_CALL(vcpu->fd, KVM_GET_SREGS, &sregs, err);

	if (rc)
		return rc;
	sregs.cs = sregs.ds = flat;
	sregs.cs.selector = SELECTOR_CODE;
	sregs.cs.type = 0xb;
	sregs.cs.l = 1;
	sregs.ds.selector = SELECTOR_DATA;
	sregs.ds.type = 0x3;
	sregs.ds.db = 1;
	sregs.es = sregs.fs = sregs.gs = sregs.ss = sregs.ds;
	sregs.gdt = (struct kvm_dtable){.base = BOOT_GDT, .limit = sizeof(gdt) - 1};
	sregs.cr0 = protected_mode | math | paging;
	sregs.cr3 = BOOT_PAGE_TABLES;
	sregs.cr4 = physical_address_extension;
	sregs.efer = long_mode;
	rc = KVM_CALL(vcpu->fd, KVM_SET_SREGS, &sregs, err);
	return rc ? rc : KVM_CALL(vcpu->fd, KVM_SET_REGS, &regs, err);
}

/*
 * Linux turns these on itself, but QEMU 7.2 hides its XSETBV from a nested KVM, and a guest in the
 * lab would then be left without AVX.
 */
static int enable_extended_state(struct vcpu *vcpu, struct err *err)
{
	uint32_t offered = cpu_model_word(&vcpu->vm->arch->model, 0xd, 0, EAX);
	struct kvm_xcrs xcrs = {.nr_xcrs = 1, .xcrs = {{.value = offered | 1}}};

	return KVM_CALL(vcpu->fd, KVM_SET_XCRS, &xcrs, err);
}

int vm_boot(struct vm *vm, struct gpa entry, struct err *err)
{
	const uint64_t fast_strings = 1, enabled_write_back = 0x806;
	int rc = msr_list_probe(&vm->arch->msrs, &vm->vcpu[0], err);

	/* What firmware would have done. */
	for (unsigned i = 0; !rc && i < vm->cpus; i++) {
		uint64_t misc;

		rc = msr_read(&vm->vcpu[i], MSR_MISC_ENABLE, &misc, err);
		if (!rc)
			rc = msr_write(&vm->vcpu[i], MSR_MISC_ENABLE, misc | fast_strings, err);
		if (!rc)
			rc = msr_write(&vm->vcpu[i], MSR_MTRR_DEFAULT_TYPE, enabled_write_back,
				       err);
		if (!rc)
			rc = enable_extended_state(&vm->vcpu[i], err);
	}
	return rc ? rc : enter_long_mode(&vm->vcpu[0], entry, err);
}
