/* Addresses of the x86-64 machine. Snapshots depend on all but the boot-time ones. */
#pragma once

/* Used only until Linux has set up its own. */
#define BOOT_GDT 0x500
#define BOOT_PARAMS 0x7000
#define BOOT_STACK 0x8ff0
#define BOOT_PAGE_TABLES 0x9000 /* six pages */
#define BOOT_CMDLINE 0x20000

#define REBOOT_MODE_WORD 0x472 /* in the BIOS data area */
#define LOW_RAM_END 0x9fc00
#define ACPI_TABLES 0xe0000
#define HIGH_RAM_START 0x100000

#define HOLE_START 0xc0000000ULL
#define VIRTIO_BASE 0xd0000000ULL
#define VIRTIO_STRIDE 0x1000
#define IOAPIC_BASE 0xfec00000ULL
#define LAPIC_BASE 0xfee00000ULL
#define TSS_BASE 0xfffbd000ULL
#define HOLE_END 0x100000000ULL

#define PORT_KEYBOARD 0x64
#define PORT_SERIAL 0x3f8
#define PORT_SLEEP 0x600
#define PORT_RESET 0x601

#define SLEEP_TYPE_OFF 5
#define RESET_VALUE 1

#define IRQ_SERIAL 4
#define IRQ_FIRST_SLOT 5
