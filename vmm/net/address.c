#include "vmm/net/address.h"

#include <arpa/inet.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "vmm/net/layout.h"
#include "vmm/net/scan.h"

#define LOOPBACK_FIRST_OCTET 127

static const struct address v4_mapped = {{[10] = 0xff, 0xff}};
static const struct address v6_loopback = {{[15] = 1}};

bool address_is_v4(const struct address *address)
{
	return memcmp(address->bytes, v4_mapped.bytes, ADDRESS_V4_OFFSET) == 0;
}

struct address address_of_v4(const void *four_bytes)
{
	struct address address = v4_mapped;

	memcpy(address.bytes + ADDRESS_V4_OFFSET, four_bytes, 4);
	return address;
}

bool address_equal(const struct address *a, const struct address *b)
{
	return memcmp(a->bytes, b->bytes, sizeof(a->bytes)) == 0;
}

int address_parse(struct slice text, struct address *address)
{
	char terminated[INET6_ADDRSTRLEN] = "";
	struct address parsed = v4_mapped;

	if (!text.len || text.len >= sizeof(terminated) || scan_count(text, '\0'))
		return -EINVAL;
	memcpy(terminated, text.data, text.len);
	if (inet_pton(AF_INET, terminated, parsed.bytes + ADDRESS_V4_OFFSET) != 1 &&
	    inet_pton(AF_INET6, terminated, parsed.bytes) != 1)
		return -EINVAL;
	*address = parsed;
	return 0;
}

struct address address_of(const char *valid_text)
{
	struct address address;

	if (address_parse(slice_of_str(valid_text), &address))
		abort();
	return address;
}

struct address_text address_format(const struct address *address)
{
	struct address_text out = {""};

	if (address_is_v4(address))
		inet_ntop(AF_INET, address->bytes + ADDRESS_V4_OFFSET, out.text, sizeof(out.text));
	else
		inet_ntop(AF_INET6, address->bytes, out.text, sizeof(out.text));
	return out;
}

int endpoint_parse(const char *text, uint16_t default_port, struct endpoint *endpoint)
{
	struct slice rest = scan_trim(slice_of_str(text));
	struct slice host;
	int port = default_port;

	if (scan_skip(&rest, "[")) {
		host = scan_until(&rest, "]");
		if (!scan_skip(&rest, "]") || !scan_count(host, ':'))
			return -EINVAL;
	} else {
		host = scan_until(&rest, scan_count(rest, ':') == 1 ? ":" : "");
	}
	if (rest.len) {
		port = scan_skip(&rest, ":") ? scan_number(rest) : -1;
		if (port <= 0)
			return -EINVAL;
	}
	if (address_parse(host, &endpoint->address))
		return -EINVAL;
	endpoint->port = (uint16_t)port;
	return 0;
}

struct address_text endpoint_format(const struct endpoint *endpoint)
{
	bool is_v4 = address_is_v4(&endpoint->address);
	struct address_text out;

	snprintf(out.text, sizeof(out.text), "%s%.*s%s:%u", is_v4 ? "" : "[", INET6_ADDRSTRLEN,
		 address_format(&endpoint->address).text, is_v4 ? "" : "]", endpoint->port);
	return out;
}

static struct address swap_first_octet(struct address address, uint8_t from, uint8_t to)
{
	if (address_is_v4(&address) && address.bytes[ADDRESS_V4_OFFSET] == from)
		address.bytes[ADDRESS_V4_OFFSET] = to;
	return address;
}

struct address address_for_guest(const struct address *on_host)
{
	if (address_equal(on_host, &v6_loopback))
		return address_of(NET_HOST_V6);
	return swap_first_octet(*on_host, LOOPBACK_FIRST_OCTET, NET_HOST_FIRST_OCTET);
}

struct address address_for_host(const struct address *in_guest)
{
	struct address alias = address_of(NET_HOST_V6);

	if (address_equal(in_guest, &alias))
		return v6_loopback;
	return swap_first_octet(*in_guest, NET_HOST_FIRST_OCTET, LOOPBACK_FIRST_OCTET);
}
