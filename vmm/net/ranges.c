#include "vmm/net/ranges.h"

// clang-format off
#define V4(a, b, c, d, bits) {{{[10] = 0xff, 0xff, a, b, c, d}}, ADDRESS_V4_FIRST_BIT + (bits)}
#define V6(bits, ...) {{{__VA_ARGS__}}, bits}
// clang-format on

struct address_range {
	struct block block;
	enum address_kind kind;
};

/* The first match counts. */
static const struct address_range ranges[] = {
	{V4(169, 254, 169, 254, 32), ADDRESS_METADATA},
	{V4(169, 254, 170, 2, 32), ADDRESS_METADATA},   /* Amazon ECS */
	{V4(169, 254, 170, 23, 32), ADDRESS_METADATA},  /* Amazon EKS */
	{V4(100, 100, 100, 200, 32), ADDRESS_METADATA}, /* Alibaba */
	{V4(168, 63, 129, 16, 32), ADDRESS_METADATA},   /* Azure */
	{V4(192, 0, 0, 192, 32), ADDRESS_METADATA},     /* Oracle */
	{V4(127, 0, 0, 0, 8), ADDRESS_LOOPBACK},
	{V4(169, 254, 0, 0, 16), ADDRESS_LINK_LOCAL},
	{V4(10, 0, 0, 0, 8), ADDRESS_PRIVATE},
	{V4(100, 64, 0, 0, 10), ADDRESS_PRIVATE},
	{V4(172, 16, 0, 0, 12), ADDRESS_PRIVATE},
	{V4(192, 168, 0, 0, 16), ADDRESS_PRIVATE},
	{V4(0, 0, 0, 0, 8), ADDRESS_UNUSABLE},
	{V4(192, 0, 0, 0, 24), ADDRESS_UNUSABLE},
	{V4(224, 0, 0, 0, 3), ADDRESS_UNUSABLE}, /* multicast, reserved and broadcast */
	{V4(0, 0, 0, 0, 0), ADDRESS_PUBLIC},

	{V6(128, 0xfd, 0x00, 0x0e, 0xc2, [14] = 0x02, 0x54), ADDRESS_METADATA}, /* Amazon EC2 */
	{V6(128, 0xfd, 0x00, 0x0e, 0xc2, [14] = 0x00, 0x23), ADDRESS_METADATA}, /* Amazon EKS */
	{V6(128, 0xfd, 0x20, 0x00, 0xce, [14] = 0x02, 0x54), ADDRESS_METADATA}, /* Google */
	{V6(128, [15] = 1), ADDRESS_LOOPBACK},
	{V6(10, 0xfe, 0x80), ADDRESS_LINK_LOCAL},
	{V6(10, 0xfe, 0xc0), ADDRESS_PRIVATE},
	{V6(7, 0xfc), ADDRESS_PRIVATE},
	{V6(48, 0x00, 0x64, 0xff, 0x9b, 0x00, 0x01), ADDRESS_PRIVATE}, /* a site's own NAT64 */
	{V6(3, 0x20), ADDRESS_PUBLIC},
};

/* All other IPv6 is unspecified, multicast or reserved. */
static const struct address_range unassigned = {V6(0, 0), ADDRESS_UNUSABLE};

static const struct {
	struct block block;
	uint8_t offset, inverted;
} wrappers[] = {
	{V6(96, 0x00, 0x64, 0xff, 0x9b), 12, 0},    /* NAT64 */
	{V6(16, 0x20, 0x02), 2, 0},                 /* 6to4 */
	{V6(32, 0x20, 0x01, 0x00, 0x00), 12, 0xff}, /* Teredo */
	{V6(96, 0), 12, 0},                         /* IPv4-compatible */
};

static const struct block unspecified_and_loopback = V6(127, 0);

struct block block_around(const struct address *address, uint8_t bits)
{
	struct block block = {.bits = bits};
	size_t whole = bits / 8;

	memcpy(block.first.bytes, address->bytes, whole);
	if (bits % 8)
		block.first.bytes[whole] = address->bytes[whole] & (uint8_t)(0xff00 >> bits % 8);
	return block;
}

bool block_covers(const struct block *block, const struct address *address)
{
	struct block around = block_around(address, block->bits);

	return address_equal(&around.first, &block->first) &&
	       address_is_v4(&block->first) == address_is_v4(address);
}

bool block_holds(const struct block *outer, const struct block *inner)
{
	return outer->bits <= inner->bits && block_covers(outer, &inner->first);
}

/* The narrowest that holds all of it. */
static const struct address_range *range_of(const struct block *block)
{
	for (size_t i = 0; i < ARRAY_LEN(ranges); i++) {
		if (block_holds(&ranges[i].block, block))
			return &ranges[i];
	}
	return &unassigned;
}

struct address address_unwrap(const struct address *address)
{
	if (block_covers(&unspecified_and_loopback, address))
		return *address;
	for (size_t i = 0; i < ARRAY_LEN(wrappers); i++) {
		uint8_t inner[4];

		if (!block_covers(&wrappers[i].block, address))
			continue;
		for (size_t k = 0; k < sizeof(inner); k++)
			inner[k] = address->bytes[wrappers[i].offset + k] ^ wrappers[i].inverted;
		return address_of_v4(inner);
	}
	return *address;
}

enum address_kind address_classify(const struct address *address)
{
	return range_of(&(struct block){address_unwrap(address), ADDRESS_BITS})->kind;
}

uint8_t block_needed_bits(const struct block *block)
{
	struct block inner = *block;

	if (block->bits == ADDRESS_BITS)
		inner.first = address_unwrap(&block->first);

	const struct address_range *range = range_of(&inner);

	if (range->kind == ADDRESS_PUBLIC)
		return 0;
	return address_equal(&inner.first, &block->first) ? range->block.bits : ADDRESS_BITS;
}
