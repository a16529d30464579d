/* Macros and one-liners that every folder uses. */
#pragma once

#include <endian.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <time.h>

#define MUST_CHECK __attribute__((warn_unused_result))
#define PRINTF_LIKE(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))
#define ARRAY_LEN(array) (sizeof(array) / sizeof((array)[0]))
#define CONTAINER_OF(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))

#define KIB (1ULL << 10)
#define MIB (1ULL << 20)
#define GIB (1ULL << 30)
#define NS_PER_MS 1000000ULL
#define NS_PER_S 1000000000ULL

/* The unit of dirty tracking and of layers, for memory and disk alike. */
#define PAGE_BYTES 4096ULL

static inline uint64_t min_u64(uint64_t a, uint64_t b)
{
	return a < b ? a : b;
}

static inline uint64_t max_u64(uint64_t a, uint64_t b)
{
	return a > b ? a : b;
}

static inline uint64_t round_up(uint64_t value, uint64_t unit)
{
	return (value + unit - 1) / unit * unit;
}

/* Whether [start, start + len) lies within [0, size), without overflow. */
static inline bool range_fits(uint64_t start, uint64_t len, uint64_t size)
{
	return start <= size && len <= size - start;
}

static inline uint64_t clock_ns(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return (uint64_t)now.tv_sec * NS_PER_S + (uint64_t)now.tv_nsec;
}

static inline uint64_t monotonic_ns(void)
{
	return clock_ns(CLOCK_MONOTONIC);
}

/* load_le16, store_le16 and so on: unaligned little-endian access. */
#define DEFINE_LITTLE_ENDIAN(bits)                                                                 \
	static inline uint##bits##_t load_le##bits(const void *from)                               \
	{                                                                                          \
		uint##bits##_t value;                                                              \
		memcpy(&value, from, sizeof(value));                                               \
		return le##bits##toh(value);                                                       \
	}                                                                                          \
	static inline void store_le##bits(void *to, uint##bits##_t value)                          \
	{                                                                                          \
		value = htole##bits(value);                                                        \
		memcpy(to, &value, sizeof(value));                                                 \
	}
DEFINE_LITTLE_ENDIAN(16)
DEFINE_LITTLE_ENDIAN(32)
DEFINE_LITTLE_ENDIAN(64)
