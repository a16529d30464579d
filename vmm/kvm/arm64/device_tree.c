/* See Documentation/devicetree/bindings in the Linux source. */
#include "vmm/kvm/arm64/device_tree.h"

#include <inttypes.h>
#include <libfdt.h>
#include <stdio.h>

#include "vmm/base/fd.h"
#include "vmm/kvm/arm64/layout.h"

#define GIC_HANDLE 1
#define SHARED_INTERRUPT 0
#define PRIVATE_INTERRUPT 1
#define RISING_EDGE 1
#define HIGH_LEVEL 4
#define SERIAL_CLOCK_HZ 1843200
#define MAX_CELLS 12

/* Like a struct buf, it remembers a failure, so that its writer checks once. */
struct tree {
	void *fdt;
	bool failed;
};

static void property(struct tree *tree, const char *name, const void *value, size_t len)
{
	tree->failed |= fdt_property(tree->fdt, name, value, (int)len) != 0;
}

/* A literal, in which NULs may part several strings. */
#define strings(tree, name, literal) property(tree, name, literal, sizeof(literal))

static void put_cells(struct tree *tree, const char *name, const uint32_t *values, size_t count)
{
	fdt32_t big_endian[MAX_CELLS];

	for (size_t i = 0; i < count; i++)
		big_endian[i] = cpu_to_fdt32(values[i]);
	property(tree, name, big_endian, count * sizeof(big_endian[0]));
}

#define cells(tree, name, ...)                                                                     \
	put_cells(tree, name, (const uint32_t[]){__VA_ARGS__},                                     \
		  ARRAY_LEN(((const uint32_t[]){__VA_ARGS__})))
#define WIDE(value) (uint32_t)((value) >> 32), (uint32_t)(value)

static void begin(struct tree *tree, const char *name)
{
	tree->failed |= fdt_begin_node(tree->fdt, name) != 0;
}

static void begin_at(struct tree *tree, const char *kind, uint64_t address)
{
	char name[48];

	snprintf(name, sizeof(name), "%s@%" PRIx64, kind, address);
	begin(tree, name);
}

static void end(struct tree *tree)
{
	tree->failed |= fdt_end_node(tree->fdt) != 0;
}

static void describe_choices(struct tree *tree, const struct boot_choices *choices)
{
	uint64_t initrd = choices->initrd.start.value;
	char console[32];
	uint8_t seed[32];

	begin(tree, "chosen");
	property(tree, "bootargs", choices->cmdline, strlen(choices->cmdline) + 1);
	/* So that a bare `earlycon` finds it. */
	snprintf(console, sizeof(console), "/serial@%llx", SERIAL_BASE);
	property(tree, "stdout-path", console, strlen(console) + 1);
	/* Many arm64 CPUs have no generator of their own. */
	random_bytes(seed, sizeof(seed));
	property(tree, "rng-seed", seed, sizeof(seed));
	if (choices->initrd.size) {
		cells(tree, "linux,initrd-start", WIDE(initrd));
		cells(tree, "linux,initrd-end", WIDE(initrd + choices->initrd.size));
	}
	end(tree);
}

static void describe_cpus(struct tree *tree, unsigned cpus)
{
	begin(tree, "cpus");
	cells(tree, "#address-cells", 1);
	cells(tree, "#size-cells", 0);
	for (unsigned i = 0; i < cpus; i++) {
		begin_at(tree, "cpu", vcpu_affinity(i));
		strings(tree, "device_type", "cpu");
		strings(tree, "compatible", "arm,armv8");
		strings(tree, "enable-method", "psci");
		cells(tree, "reg", vcpu_affinity(i));
		end(tree);
	}
	end(tree);

	begin(tree, "psci");
	strings(tree, "compatible", "arm,psci-1.0\0arm,psci-0.2");
	strings(tree, "method", "hvc");
	end(tree);
}

static void describe_interrupts(struct tree *tree, unsigned cpus)
{
	begin_at(tree, "interrupt-controller", GIC_DISTRIBUTOR);
	strings(tree, "compatible", "arm,gic-v3");
	property(tree, "interrupt-controller", NULL, 0);
	cells(tree, "#interrupt-cells", 3);
	cells(tree, "#address-cells", 0);
	cells(tree, "reg", WIDE(GIC_DISTRIBUTOR), WIDE(GIC_DISTRIBUTOR_BYTES),
	      WIDE(GIC_REDISTRIBUTORS), WIDE(cpus * GIC_REDISTRIBUTOR_BYTES));
	cells(tree, "phandle", GIC_HANDLE);
	end(tree);

	/* Secure, physical, virtual and hypervisor, with the numbers that KVM gives them. */
	begin(tree, "timer");
	strings(tree, "compatible", "arm,armv8-timer");
	cells(tree, "interrupts", PRIVATE_INTERRUPT, 13, HIGH_LEVEL, PRIVATE_INTERRUPT, 14,
	      HIGH_LEVEL, PRIVATE_INTERRUPT, 11, HIGH_LEVEL, PRIVATE_INTERRUPT, 10, HIGH_LEVEL);
	property(tree, "always-on", NULL, 0);
	end(tree);
}

static void begin_device(struct tree *tree, const char *kind, struct device_place place)
{
	begin_at(tree, kind, place.address);
	cells(tree, "reg", WIDE(place.address), WIDE(place.size));
	cells(tree, "interrupts", SHARED_INTERRUPT, place.irq, RISING_EDGE);
}

static void describe_devices(struct tree *tree, uint32_t slots)
{
	begin_device(tree, "serial", machine_serial());
	strings(tree, "compatible", "ns16550a");
	cells(tree, "clock-frequency", SERIAL_CLOCK_HZ);
	end(tree);
	for (unsigned slot = 0; slot < SLOT_COUNT; slot++) {
		if (!(slots >> slot & 1))
			continue;
		begin_device(tree, "virtio", machine_slot(slot));
		strings(tree, "compatible", "virtio,mmio");
		property(tree, "dma-coherent", NULL, 0);
		end(tree);
	}
}

int device_tree_write(void *to, int capacity, const struct ram *ram,
		      const struct boot_source *source, const struct boot_choices *choices)
{
	struct tree tree = {.fdt = to};

	if (fdt_create(to, capacity) || fdt_finish_reservemap(to))
		return -ENOSPC;
	begin(&tree, "");
	strings(&tree, "compatible", "linux,dummy-virt");
	strings(&tree, "model", "vmm");
	cells(&tree, "#address-cells", 2);
	cells(&tree, "#size-cells", 2);
	cells(&tree, "interrupt-parent", GIC_HANDLE);
	describe_choices(&tree, choices);

	begin_at(&tree, "memory", RAM_START);
	strings(&tree, "device_type", "memory");
	cells(&tree, "reg", WIDE(RAM_START), WIDE(ram->size));
	end(&tree);

	describe_cpus(&tree, source->cpus);
	describe_interrupts(&tree, source->cpus);
	describe_devices(&tree, source->slots);
	end(&tree);
	return tree.failed || fdt_finish(to) ? -ENOSPC : (int)fdt_totalsize(to);
}
