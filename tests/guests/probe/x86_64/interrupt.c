/* The vsock device's place, and the way of its interrupt through the IOAPIC and the local APIC. */
#include "tests/guests/probe/probe.h"
#include "tests/guests/probe/x86_64/machine.h"
#include "vmm/kvm/x86_64/layout.h"

#define VSOCK_SLOT 1

#define IOAPIC_SELECT 0x00
#define IOAPIC_WINDOW 0x10
#define IOAPIC_FIRST_ENTRY 0x10
#define LAPIC_END_OF_INTERRUPT 0xb0
#define LAPIC_SPURIOUS 0xf0
#define LAPIC_ENABLED 0x100

#define AT(address) (*(volatile uint32_t *)(address))

volatile uint32_t *const vsock_registers = &AT(VIRTIO_BASE + VSOCK_SLOT * VIRTIO_STRIDE);

void interrupt_enable(void)
{
	AT(LAPIC_BASE + LAPIC_SPURIOUS) = LAPIC_ENABLED | VSOCK_VECTOR;
	AT(IOAPIC_BASE + IOAPIC_SELECT) = IOAPIC_FIRST_ENTRY + 2 * (IRQ_FIRST_SLOT + VSOCK_SLOT);
	AT(IOAPIC_BASE + IOAPIC_WINDOW) = VSOCK_VECTOR;
}

void interrupt_end(void)
{
	AT(LAPIC_BASE + LAPIC_END_OF_INTERRUPT) = 0;
}
