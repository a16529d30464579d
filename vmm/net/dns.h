/* The guest's side of DNS: reading a question, and writing its answer (RFC 1035). */
#pragma once

#include "vmm/net/address.h"

#define DNS_HEADER_BYTES 12
#define DNS_MAX_ADDRESSES 16 /* in one answer */

enum dns_type {
	DNS_A = 1,
	DNS_AAAA = 28,
};

enum dns_code {
	DNS_NO_ERROR = 0,
	DNS_SERVER_FAILURE = 2,
	DNS_NO_SUCH_NAME = 3,
};

struct dns_question {
	struct host_name name; /* "" if it is no valid host name, or its class is not IN */
	uint16_t type;
	uint16_t room; /* the longest reply that its sender takes over UDP, from 512 up */
	size_t echo_len;
	uint8_t echo[DNS_HEADER_BYTES + 256 + 4]; /* the header and the question, as they came */
};

/* -EBADMSG unless it is a standard query with one question, spelled without compression. */
MUST_CHECK int dns_read_question(struct slice message, struct dns_question *question);
/* Appends a reply with a record for each address; those must be of the question's type. */
void dns_write_reply(struct buf *out, const struct dns_question *question, enum dns_code code,
		     const struct address *addresses, size_t count, uint32_t ttl);
/* Appends another server's reply to the same question, as a reply to this one. 0 or -EBADMSG. */
MUST_CHECK int dns_adopt_reply(struct buf *out, const struct dns_question *question,
			       struct slice reply);
/* If the reply that fills `out` is too long for UDP, makes it an empty one that asks for TCP. */
void dns_fit_datagram(struct buf *out, const struct dns_question *question);

struct dns_type_text {
	char text[12];
};

/* "AAAA", or "TYPE65". */
struct dns_type_text dns_type_format(uint16_t type);
