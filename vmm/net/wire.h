/* Unaligned access in network byte order. */
#pragma once

#include "vmm/base/util.h"

static inline uint16_t wire_load16(const uint8_t *from)
{
	return (uint16_t)(from[0] << 8 | from[1]);
}

static inline uint32_t wire_load32(const uint8_t *from)
{
	return (uint32_t)wire_load16(from) << 16 | wire_load16(from + 2);
}

static inline void wire_store16(uint8_t *to, size_t value)
{
	to[0] = (uint8_t)(value >> 8);
	to[1] = (uint8_t)value;
}

static inline void wire_store32(uint8_t *to, uint32_t value)
{
	wire_store16(to, value >> 16);
	wire_store16(to + 2, value);
}
