/* Addresses and interrupts of the arm64 machine. Snapshots depend on them. */
#pragma once

#define SCRUB_CODE 0x07000000ULL
#define GIC_DISTRIBUTOR 0x08000000ULL
#define GIC_DISTRIBUTOR_BYTES 0x10000ULL
#define GIC_REDISTRIBUTORS 0x08010000ULL
#define GIC_REDISTRIBUTOR_BYTES 0x20000ULL /* for each vCPU */
#define SERIAL_BASE 0x09000000ULL
#define VIRTIO_BASE 0x0a000000ULL
#define VIRTIO_STRIDE 0x1000ULL
#define RAM_START 0x40000000ULL
#define KERNEL_BASE 0x40200000ULL

/* Shared interrupts, which KVM and the device tree both count from the GIC's number 32. */
#define IRQ_SERIAL 4
#define IRQ_FIRST_SLOT 5

/* The MPIDR that KVM gives a vCPU: one SGI can name only 16 of them. */
static inline unsigned vcpu_affinity(unsigned index)
{
	return index / 16 << 8 | index % 16;
}
