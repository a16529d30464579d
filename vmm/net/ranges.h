/* Blocks of addresses, and those that are set aside for a purpose. */
#pragma once

#include "vmm/net/address.h"

#define ADDRESS_BITS 128
#define ADDRESS_V4_FIRST_BIT 96

struct block {
	struct address first;
	uint8_t bits; /* of all 128, for IPv4 too */
};

/* The block of that size which holds `address`. */
struct block block_around(const struct address *address, uint8_t bits);
/* No IPv6 block covers an IPv4 address, not even ::/0. */
bool block_covers(const struct block *block, const struct address *address);

struct address_range {
	struct block block;
	enum address_kind kind;
};

/* The narrowest that holds the address, which is not unwrapped. */
const struct address_range *address_range_of(const struct address *address);
