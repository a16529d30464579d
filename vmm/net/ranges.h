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
bool block_holds(const struct block *outer, const struct block *inner);
/*
 * The shortest prefix of a rule that opens all that a rule for `block` does: that of the special
 * range which the block lies in, or 0 if it opens only public addresses.
 */
uint8_t block_needed_bits(const struct block *block);
