#include "vmm/hw/bus.h"

#include <errno.h>

int bus_attach(struct bus *bus, struct bus_range range)
{
	if (bus->count == BUS_MAX_RANGES)
		return -ENOSPC;
	for (size_t i = 0; i < bus->count; i++)
		if (range.start < bus->range[i].start + bus->range[i].size &&
		    bus->range[i].start < range.start + range.size)
			return -EEXIST;
	bus->range[bus->count++] = range;
	return 0;
}

void bus_dispatch(const struct bus *bus, uint64_t address, uint8_t *data, unsigned width,
		  bool write)
{
	uint8_t bytes[8] = {0};

	if (!width || width > sizeof(bytes))
		return;
	for (size_t i = 0; i < bus->count; i++) {
		const struct bus_range *range = &bus->range[i];

		if (address < range->start ||
		    !range_fits(address - range->start, width, range->size))
			continue;
		if (write)
			memcpy(bytes, data, width);

		struct bus_access access = {address - range->start, width, write, load_le64(bytes)};

		range->handle(range->device, &access);
		store_le64(bytes, access.value);
		if (!write)
			memcpy(data, bytes, width);
		return;
	}
	if (!write)
		memset(data, 0xff, width);
}
