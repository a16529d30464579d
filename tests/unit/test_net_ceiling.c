/* What a ceiling grants, and carving. Nothing here opens a socket. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "vmm/net/ceiling.h"

static struct rule rule_of(const char *text)
{
	struct rule rule;
	struct err err;

	if (rule_parse(text, &rule, &err))
		fail_msg("%s", err.text);
	return rule;
}

/* Of rules with spaces between them. */
static struct rule_list list_of(const char *texts)
{
	struct rule_list list = {0};
	char copy[256], *rest = memcpy(copy, texts, strlen(texts) + 1);

	for (char *word; (word = strsep(&rest, " ")) && *word;) {
		struct rule rule = rule_of(word);

		rule_list_add(&list, &rule);
	}
	return list;
}

static void assert_list(const struct rule_list *list, const char *expected)
{
	SCOPED_BUF text = {0};

	buf_printf(&text, "%s", "");
	for (size_t i = 0; i < rule_list_count(list); i++)
		buf_printf(&text, "%s%s", i ? " " : "", rule_format(rule_list_at(list, i)).text);
	assert_string_equal((const char *)text.data, expected);
}

static void a_wish_is_granted_narrowed_or_refused(void **state)
{
	static const struct {
		const char *ceiling, *asked, *granted;
	} rows[] = {
		{"", "a.test", ""},
		{"a.test", " A.Test. ", "a.test"},
		{"a.test", "*.a.test", ""},
		{"*.a.test", "a.test", ""},
		{"*.a.test", "xa.test", ""},
		{"*.a.test", "*.b.a.test", "*.b.a.test"},
		{"*.b.a.test", "*.a.test", ""},
		{"a.test", "tcp://a.test", ""},
		{"udp://a.test", "a.test", ""},
		{"tcp://a.test:22", "a.test", "a.test:22"},
		{"a.test:443", "a.test:80,443", ""},
		{"a.test:80-90 *.test:91-99", "a.test:85-95", "a.test:85-90 a.test:91-95"},
		{"a.test:80-90 *.test:92-99", "a.test:85-95", ""},
		{"a.test:443 public", "a.test", "a.test"},
		{"public:443", "udp://*.test", "udp://*.test:443"},
		{"tcp://public", "udp://a.test", ""},
		{"tcp://public:443", "public", "tcp://public:443"},
		{"0.0.0.0/0 ::/0", "public", ""},
		{"0.0.0.0/0", "a.test", ""},
		{"::/0", "203.0.113.5", ""},
		{"public", "0.0.0.0/0", "0.0.0.0/0"},
		{"public", "203.0.113.0/24", "remote@203.0.113.0/24"},
		{"::/0:443", "2001:db8::1", "remote@[2001:db8::1]:443"},
		{"fc00::/7", "fd00::/64", "remote@fd00::/64"},
		{"remote@10.0.0.0/8", "10.0.0.1", "remote@10.0.0.1"},
		{"10.0.0.0/8", "10.1.0.0/16", "10.1.0.0/16"},
		{"10.1.0.0/16", "10.0.0.0/8", ""},
		{"127.0.0.1:8080", "127.0.0.1", "127.0.0.1:8080"},
		{"169.254.0.0/16", "169.254.169.254", ""},
		{"169.254.169.254", "169.254.169.254", "169.254.169.254"},
		{"64:ff9b::/96", "64:ff9b::a00:1", ""},
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
		SCOPED_RULE_LIST ceiling = list_of(rows[i].ceiling);
		SCOPED_RULE_LIST granted = {0};
		struct rule asked = rule_of(rows[i].asked);

		if (ceiling_grant(&ceiling, &asked, &granted) != !!rows[i].granted[0])
			fail_msg("'%s' under '%s'", rows[i].asked, rows[i].ceiling);
		assert_list(&granted, rows[i].granted);
	}
}

static bool opens(const struct rule_list *list, const struct address *address, bool is_own)
{
	struct rules rules = {0};
	struct err err;

	for (size_t i = 0; i < rule_list_count(list); i++)
		assert_int_equal(rules_add(&rules, rule_format(rule_list_at(list, i)).text, &err),
				 0);

	bool is_open =
		rules_allow_address(&rules, address, is_own, (struct service){PROTOCOL_TCP, 80});

	rules_free(&rules);
	return is_open;
}

static struct rule_list block_list(const struct address *address, unsigned bits)
{
	struct rule_list list = {0};

	rule_list_add(&list, &(struct rule){bits > ADDRESS_BITS ? RULE_PUBLIC : RULE_BLOCK,
					    .block = block_around(address, min_u64(bits, 128))});
	return list;
}

/* Every pair of blocks around an address, and `public`, judged as a gateway would. */
static void no_grant_opens_an_address_that_its_ceiling_does_not(void **state)
{
	static const char *const probes[] = {
		"203.0.113.5",    "127.0.0.1",     "10.0.0.1",        "100.100.100.200",
		"169.254.170.2",  "169.254.170.3", "169.254.169.254", "168.63.129.16",
		"172.16.0.1",     "::1",           "fd00:ec2::254",   "fe80::1",
		"64:ff9b::a00:1", "2002:7f00:1::", "2001:db8::1"};

	(void)state;
	for (size_t i = 0; i < ARRAY_LEN(probes); i++) {
		struct address address = address_of(probes[i]);
		unsigned widest = address_is_v4(&address) ? ADDRESS_V4_FIRST_BIT : 0;

		for (unsigned limit = widest; limit <= ADDRESS_BITS + 1; limit++) {
			SCOPED_RULE_LIST ceiling = block_list(&address, limit);
			bool may[] = {opens(&ceiling, &address, false),
				      opens(&ceiling, &address, true)};

			for (unsigned bits = widest; !may[true] && bits <= ADDRESS_BITS + 1;
			     bits++) {
				SCOPED_RULE_LIST asked = block_list(&address, bits);
				SCOPED_RULE_LIST granted = {0};

				if (ceiling_grant(&ceiling, rule_list_at(&asked, 0), &granted) &&
				    (opens(&granted, &address, true) ||
				     (!may[false] && opens(&granted, &address, false))))
					fail_msg("%s: /%u under /%u", probes[i], bits, limit);
			}
		}
	}
}

static void carving_leaves_exactly_the_rest(void **state)
{
	static const struct {
		const char *whole, *holes, *left;
	} rows[] = {
		{"10.0.0.0/8", "11.0.0.0/8 ::/0", "10.0.0.0/8"},
		{"10.0.0.0/8", "10.0.0.1 0.0.0.0/1", ""},
		{"10.0.0.0/29", "10.0.0.5 10.0.0.0/31 10.0.0.5",
		 "10.0.0.2/31 10.0.0.4 10.0.0.6/31"},
		{"::fffe:0:0/95", "::fffe:0:0/97", "::fffe:8000:0/97"},
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
		SCOPED_RULE_LIST given = list_of(rows[i].holes);
		SCOPED_RULE_LIST left = {0};
		struct block holes[4];

		for (size_t k = 0; k < rule_list_count(&given); k++)
			holes[k] = rule_list_at(&given, k)->block;
		block_carve(rule_of(rows[i].whole).block, holes, rule_list_count(&given), &left);
		assert_list(&left, rows[i].left);
	}

	SCOPED_RULE_LIST deepest = {0};
	struct block hole = rule_of("::").block;

	block_carve(rule_of("::/0").block, &hole, 1, &deepest);
	assert_int_equal(rule_list_count(&deepest), ADDRESS_BITS);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_wish_is_granted_narrowed_or_refused),
		cmocka_unit_test(no_grant_opens_an_address_that_its_ceiling_does_not),
		cmocka_unit_test(carving_leaves_exactly_the_rest),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
