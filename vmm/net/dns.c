#include "vmm/net/dns.h"

#include <errno.h>
#include <stdio.h>

#include "vmm/net/scan.h"
#include "vmm/net/wire.h"

/* Offsets in the header. */
enum {
	FLAGS = 2,
	QUESTIONS = 4,
	ANSWERS = 6,
	AUTHORITIES = 8,
	ADDITIONS = 10
};

#define FLAG_REPLY 0x8000
#define FLAG_OPCODE 0x7800
#define FLAG_TRUNCATED 0x0200
#define FLAG_RECURSION_DESIRED 0x0100
#define FLAG_RECURSION_AVAILABLE 0x0080

#define CLASS_IN 1
#define TYPE_OPT 41
#define TYPE_AND_CLASS_BYTES 4
#define RECORD_BYTES 10 /* between a record's name and its data */
#define LABEL_MAX_BYTES 63
#define NAME_MAX_BYTES 255
#define POINTER_TO_QUESTION (0xc000 | DNS_HEADER_BYTES)
#define PLAIN_ROOM 512
#define MOST_ROOM 1232 /* never needs fragments */

/* Returns the bytes that the name takes up, or 0. `name` is "" if it is no host name. */
static size_t read_name(struct slice wire, struct host_name *name)
{
	uint8_t dotted[NAME_MAX_BYTES];
	size_t end = min_u64(wire.len, NAME_MAX_BYTES);
	size_t at = 0, labels = 0;

	for (; at < end && wire.data[at]; labels++) {
		size_t len = wire.data[at];

		if (len > LABEL_MAX_BYTES || at + 1 + len >= end)
			return 0;
		memcpy(dotted + at, wire.data + at + 1, len);
		dotted[at + len] = '.';
		at += 1 + len;
	}
	if (at >= end)
		return 0;

	struct slice text = {dotted, at};

	/* A dot inside a label would make it read as another name. */
	if (scan_count(text, '.') != labels || host_name_parse(text, name))
		name->text[0] = '\0';
	return at + 1;
}

/* EDNS (RFC 6891) puts it in the class of an OPT record, whose name is the root. */
static uint16_t read_room(const uint8_t *header, struct slice records)
{
	if (wire_load16(header + ANSWERS) || wire_load16(header + AUTHORITIES) ||
	    !wire_load16(header + ADDITIONS) || records.len < 1 + RECORD_BYTES || records.data[0] ||
	    wire_load16(records.data + 1) != TYPE_OPT)
		return PLAIN_ROOM;
	return (uint16_t)min_u64(max_u64(wire_load16(records.data + 3), PLAIN_ROOM), MOST_ROOM);
}

int dns_read_question(struct slice message, struct dns_question *question)
{
	*question = (struct dns_question){0};
	if (message.len < DNS_HEADER_BYTES ||
	    wire_load16(message.data + FLAGS) & (FLAG_REPLY | FLAG_OPCODE) ||
	    wire_load16(message.data + QUESTIONS) != 1)
		return -EBADMSG;

	size_t name_len = read_name(scan_from(message, DNS_HEADER_BYTES), &question->name);
	size_t type_at = DNS_HEADER_BYTES + name_len;

	if (!name_len || message.len < type_at + TYPE_AND_CLASS_BYTES)
		return -EBADMSG;
	question->type = wire_load16(message.data + type_at);
	if (wire_load16(message.data + type_at + 2) != CLASS_IN)
		question->name = (struct host_name){""};
	question->echo_len = type_at + TYPE_AND_CLASS_BYTES;
	memcpy(question->echo, message.data, question->echo_len);
	question->room = read_room(message.data, scan_from(message, question->echo_len));
	return 0;
}

/* `records` is the three counts that end a header. */
static void begin_reply(struct buf *out, const struct dns_question *question, unsigned flags,
			const uint8_t *records)
{
	uint8_t header[DNS_HEADER_BYTES];
	unsigned desired = wire_load16(question->echo + FLAGS) & FLAG_RECURSION_DESIRED;

	memcpy(header, question->echo, ANSWERS);
	wire_store16(header + FLAGS, (flags & ~FLAG_RECURSION_DESIRED) | desired);
	memcpy(header + ANSWERS, records, sizeof(header) - ANSWERS);
	buf_append(out, header, sizeof(header));
	buf_append(out, question->echo + sizeof(header), question->echo_len - sizeof(header));
}

void dns_write_reply(struct buf *out, const struct dns_question *question, enum dns_code code,
		     const struct address *addresses, size_t count, uint32_t ttl)
{
	size_t skipped = question->type == DNS_A ? ADDRESS_V4_OFFSET : 0;
	size_t len = sizeof(struct address) - skipped;
	uint8_t records[DNS_HEADER_BYTES - ANSWERS] = {0};
	uint8_t record[2 + RECORD_BYTES];

	wire_store16(records, count);
	begin_reply(out, question, FLAG_REPLY | FLAG_RECURSION_AVAILABLE | code, records);
	wire_store16(record, POINTER_TO_QUESTION);
	wire_store16(record + 2, question->type);
	wire_store16(record + 4, CLASS_IN);
	wire_store32(record + 6, ttl);
	wire_store16(record + 10, len);
	for (size_t i = 0; i < count; i++) {
		buf_append(out, record, sizeof(record));
		buf_append(out, addresses[i].bytes + skipped, len);
	}
}

static bool answers(struct slice reply, const struct dns_question *question)
{
	size_t type_at = question->echo_len - TYPE_AND_CLASS_BYTES;

	if (reply.len < question->echo_len || wire_load16(reply.data + QUESTIONS) != 1 ||
	    (wire_load16(reply.data + FLAGS) & (FLAG_REPLY | FLAG_OPCODE)) != FLAG_REPLY)
		return false;
	/* A label's length is below every letter, so folding leaves it alone. */
	for (size_t i = DNS_HEADER_BYTES; i < type_at; i++) {
		if (scan_lower(reply.data[i]) != scan_lower(question->echo[i]))
			return false;
	}
	return memcmp(reply.data + type_at, question->echo + type_at, TYPE_AND_CLASS_BYTES) == 0;
}

/* The question keeps its length, so the records' compression pointers stay right. */
int dns_adopt_reply(struct buf *out, const struct dns_question *question, struct slice reply)
{
	if (!answers(reply, question))
		return -EBADMSG;
	begin_reply(out, question, wire_load16(reply.data + FLAGS), reply.data + ANSWERS);
	buf_append(out, reply.data + question->echo_len, reply.len - question->echo_len);
	return 0;
}

void dns_fit_datagram(struct buf *out, const struct dns_question *question)
{
	if (out->len <= question->room)
		return;
	wire_store16(out->data + FLAGS, wire_load16(out->data + FLAGS) | FLAG_TRUNCATED);
	memset(out->data + ANSWERS, 0, DNS_HEADER_BYTES - ANSWERS);
	out->len = question->echo_len;
}

struct dns_type_text dns_type_format(uint16_t type)
{
	static const struct {
		uint16_t type;
		struct dns_type_text name;
	} known[] = {
		{DNS_A, {"A"}}, {2, {"NS"}},   {5, {"CNAME"}},       {6, {"SOA"}},  {12, {"PTR"}},
		{15, {"MX"}},   {16, {"TXT"}}, {DNS_AAAA, {"AAAA"}}, {33, {"SRV"}},
	};
	struct dns_type_text out;

	for (size_t i = 0; i < ARRAY_LEN(known); i++) {
		if (known[i].type == type)
			return known[i].name;
	}
	snprintf(out.text, sizeof(out.text), "TYPE%u", type);
	return out;
}
