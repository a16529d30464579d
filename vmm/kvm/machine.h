/*
 * The shape of the machine. A snapshot freezes it and virtio-mmio has no hot-plug, so every
 * device has a fixed slot. Each architecture folder says where the slots are.
 */
#pragma once

#include "vmm/hw/ram.h"

/* Rises when a snapshot of the new machine could not run on the old one. */
#define MACHINE_VERSION 1

#define MAX_EXTRA_DISKS 8

/* The guest finds devices in this order, so the root disk is /dev/vda. */
enum slot {
	SLOT_ROOT_DISK,
	SLOT_VSOCK,
	SLOT_RNG,
	SLOT_NET,
	SLOT_BALLOON,
	SLOT_EXTRA_DISK,
	SLOT_COUNT = SLOT_EXTRA_DISK + MAX_EXTRA_DISKS,
};

struct device_place {
	bool is_port; /* port I/O, not MMIO */
	uint64_t address, size;
	unsigned irq;
};

/* As `uname -m` spells it. */
extern const char machine_arch[];
/* What Linux must be told about this machine; it goes before the caller's own options. */
extern const char machine_cmdline[];

struct ram_layout machine_ram_layout(uint64_t bytes);
struct device_place machine_slot(enum slot slot);
struct device_place machine_serial(void);

#define BOOT_MAX_INITRDS 2

struct boot_source {
	int kernel_fd;
	const char *kernel_name;         /* for messages */
	int initrd_fd[BOOT_MAX_INITRDS]; /* -1 where there is none; the rest are joined */
	const char *cmdline;
	unsigned cpus;
	uint32_t slots; /* a bit for each slot that has a device */
};

/* Puts the kernel and its description of the machine in RAM. Needs no KVM. */
MUST_CHECK int machine_load_kernel(struct ram *ram, const struct boot_source *source,
				   struct gpa *entry, struct err *err);
