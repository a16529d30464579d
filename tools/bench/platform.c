/* How the peers are set up on each architecture. */
#include "tools/bench/peer.h"
#include "vmm/kvm/machine.h"

const struct peer_platform *peer_platform(void)
{
	static const struct peer_platform x86 = {
		.qemu = "qemu-system-x86_64",
		.qemu_machine = "microvm,x-option-roms=off,pit=off,pic=off,rtc=off,ioapic2=off",
		.qemu_firmware = "qboot.rom",
		.qemu_has_console = true,
		.cmdline = "console=ttyS0 reboot=t panic=-1 pci=off tsc=nowatchdog no_timer_check "
			   "swiotlb=noforce",
	};
	static const struct peer_platform arm = {
		.qemu = "qemu-system-aarch64",
		.qemu_machine = "virt,gic-version=3,its=off,acpi=off",
		.cmdline = "console=ttyS0 panic=-1 swiotlb=noforce",
	};

	return strcmp(machine_arch, "aarch64") == 0 ? &arm : &x86;
}
