/* IP addresses and host names: one parser for rules, DNS, SNI and Host, so none can disagree. */
#pragma once

#include "vmm/base/buf.h"

#define PROTOCOL_ICMP 1 /* for both versions */
#define PROTOCOL_TCP 6
#define PROTOCOL_UDP 17
#define DNS_PORT 53

/* IPv4 is held as ::ffff:a.b.c.d, so its mapped spelling is the same address. */
struct address {
	uint8_t bytes[16];
};

struct endpoint {
	struct address address;
	uint16_t port;
};

struct address_text {
	char text[56];
};

#define ADDRESS_V4_OFFSET 12

bool address_is_v4(const struct address *address);
struct address address_of_v4(const void *four_bytes);
bool address_equal(const struct address *a, const struct address *b);
/* Four decimal numbers, or IPv6 with no zone or brackets. 0 or -EINVAL. */
MUST_CHECK int address_parse(struct slice text, struct address *address);
/* For the constants of layout.h. */
struct address address_of(const char *valid_text);
struct address_text address_format(const struct address *address);
/* ADDRESS, ADDRESS:PORT, [V6] or [V6]:PORT. 0 or -EINVAL. */
MUST_CHECK int endpoint_parse(const char *text, uint16_t default_port, struct endpoint *endpoint);
/* As endpoint_parse and a rule take it. */
struct address_text endpoint_format(const struct endpoint *endpoint);

enum address_kind {
	ADDRESS_PUBLIC,
	ADDRESS_PRIVATE,
	ADDRESS_LINK_LOCAL,
	ADDRESS_METADATA,
	ADDRESS_LOOPBACK,
	ADDRESS_UNUSABLE, /* unspecified, multicast, broadcast or reserved: no rule opens it */
};

/* The IPv4 address inside a NAT64, 6to4, Teredo or IPv4-compatible one; otherwise the same one. */
struct address address_unwrap(const struct address *address);
/* Of the address after unwrapping. */
enum address_kind address_classify(const struct address *address);

/* The host's loopback as layout.h shows it to a guest, and back. Others stay as they are. */
struct address address_for_guest(const struct address *on_host);
struct address address_for_host(const struct address *in_guest);

#define HOST_NAME_BYTES 254

/* In lower case, with no final dot. */
struct host_name {
	char text[HOST_NAME_BYTES];
};

/*
 * Takes labels of 1 to 63 letters, digits, hyphens and underscores, and one final dot. Refuses all
 * else, and a last label that some resolver would read as a number. 0 or -EINVAL.
 */
MUST_CHECK int host_name_parse(struct slice text, struct host_name *name);
