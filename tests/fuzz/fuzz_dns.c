/* A question's name is the one on the wire, and every reply answers it and fits its datagram. */
#include <strings.h>

#include "tests/fuzz/fuzz.h"
#include "vmm/net/dns.h"

enum {
	QUESTION = 1,
	REPLY
};

static void check_name(const struct dns_question *question)
{
	const uint8_t *label = question->echo + DNS_HEADER_BYTES;

	for (const char *name = question->name.text; *name; label += 1 + *label) {
		size_t len = strcspn(name, ".");

		check(*label == len && strncasecmp(name, (const char *)label + 1, len) == 0);
		name += len + (name[len] == '.');
	}
	check(!question->name.text[0] || !*label);
}

static void check_reply(struct buf *reply, const struct dns_question *question)
{
	SCOPED_BUF again = {0};

	dns_fit_datagram(reply, question);
	check(reply->len <= question->room && memcmp(reply->data, question->echo, 2) == 0);
	check(!dns_adopt_reply(&again, question, buf_slice(reply)));
	check(again.len == reply->len && memcmp(again.data, reply->data, again.len) == 0);
	reply->len = 0;
}

void fuzz_one(struct slice input)
{
	static const struct address addresses[DNS_MAX_ADDRESSES];
	struct fields in = fields_of(input);
	struct dns_question question;
	SCOPED_BUF reply = {0};

	if (dns_read_question(get_bytes(&in, QUESTION), &question))
		return;
	check_name(&question);
	dns_write_reply(&reply, &question, DNS_NO_ERROR, addresses, DNS_MAX_ADDRESSES, 1);
	check_reply(&reply, &question);
	if (!dns_adopt_reply(&reply, &question, get_bytes(&in, REPLY)))
		check_reply(&reply, &question);
}

void fuzz_seeds(void)
{
	static const char query[] = "id\1\0\0\1\0\0\0\0\0\1\3Www\4test\0\0\x1c\0\1"
				    "\0\0\x29\x10\0\0\0\0\0\0\0";
	struct dns_question question;
	struct buf seed = {0};

	check(!dns_read_question((struct slice){(const uint8_t *)query, sizeof(query)}, &question));
	IN_FIELD (&seed, REPLY)
		dns_write_reply(&seed, &question, DNS_NO_SUCH_NAME, NULL, 0, 0);
	put_bytes(&seed, QUESTION, query, sizeof(query) - 1);
	seed_add(&seed);
}
