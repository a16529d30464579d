/* Addresses, host names, and the rules that match them. Nothing here opens a socket. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <stdio.h>

#include "vmm/net/layout.h"
#include "vmm/net/rules.h"

#define SCOPED_RULES __attribute__((cleanup(rules_free))) struct rules
#define EACH(item, array)                                                                          \
	for (const __typeof__((array)[0]) *(item) = (array); (item) < (array) + ARRAY_LEN(array);  \
	     (item)++)
#define TCP(port) ((struct service){PROTOCOL_TCP, port})
#define UDP(port) ((struct service){PROTOCOL_UDP, port})
/* Ends the text at each space. */
#define EACH_WORD(word, text)                                                                      \
	for (char copy[1024], *rest = memcpy(copy, text, strlen(text) + 1), *(word);               \
	     ((word) = strsep(&rest, " ")) && *(word);)

static struct rules rules_of(const char *text)
{
	struct rules rules = {0};
	struct err err;

	if (rules_add(&rules, text, &err))
		fail_msg("%s", err.text);
	return rules;
}

static void odd_spellings_are_no_name_address_or_rule(void **state)
{
	static const char *const odd[] = {
		/* What inet_aton takes. */
		"2130706433", "0x7f000001", "0X7F.1", "0177.0.0.1", "127.1", "127.0.1",
		"127.0.0.01", "1.2.3.0x4", "0", "0x", "127.0.0.1.", "1.2.3.4.5", "256.1.1.1",
		"example.123",
		/* Unicode dots, digits and letters. */
		"a\u3002test", "a\uff0etest", "a\uff61test", "\uff11.1.1.1", "\u212a.test",
		/* Empty labels, and what other parsers give a meaning. */
		"", ".", "a..test", ".a.test", "a.test..", "a b.test", "a.test\nb.test", "a%2etest",
		"a\\.test", "user@a.test", "a.test#b", "a.test?b", "fe80::1%eth0", "::ffff:127.1"};
	SCOPED_RULES rules = {0};
	struct host_name name;
	struct address address;
	struct err err;

	(void)state;
	EACH (text, odd) {
		if (!host_name_parse(slice_of_str(*text), &name) ||
		    !address_parse(slice_of_str(*text), &address) ||
		    !rules_add(&rules, *text, &err))
			fail_msg("'%s' was accepted", *text);
	}
}

static void a_nul_anywhere_is_refused(void **state)
{
	struct host_name name;
	struct address address;

	(void)state;
	for (size_t at = 0; at < 12; at++) {
		uint8_t host[] = "ok.test.evil", number[] = "192.0.2.1234";

		host[at] = number[at] = 0;
		assert_int_equal(host_name_parse((struct slice){host, 12}, &name), -EINVAL);
		assert_int_equal(address_parse((struct slice){number, 12}, &address), -EINVAL);
	}
}

static void names_are_folded_and_bounded(void **state)
{
	struct host_name name;
	uint8_t text[256];

	(void)state;
	assert_int_equal(host_name_parse(slice_of_str("_Srv.1.X-y.0xG."), &name), 0);
	assert_string_equal(name.text, "_srv.1.x-y.0xg");
	memset(text, 'a', sizeof(text));
	assert_int_equal(host_name_parse((struct slice){text, 63}, &name), 0);
	assert_int_equal(host_name_parse((struct slice){text, 64}, &name), -EINVAL);
	text[63] = text[127] = text[191] = '.';
	assert_int_equal(host_name_parse((struct slice){text, 254}, &name), -EINVAL);
	text[253] = '.';
	assert_int_equal(host_name_parse((struct slice){text, 254}, &name), 0);
	assert_int_equal(strlen(name.text), 253);
}

static void endpoints_read_and_print(void **state)
{
	static const char *const good[][2] = {
		{"192.0.2.1", "192.0.2.1:53"},
		{" 192.0.2.1:65535\r\n", "192.0.2.1:65535"},
		{"2001:DB8::1:80", "[2001:db8::1:80]:53"},
		{"[::1]", "[::1]:53"},
		{"[::ffff:c000:201]:1", "192.0.2.1:1"},
	};
	struct endpoint endpoint;

	(void)state;
	EACH (pair, good) {
		assert_int_equal(endpoint_parse((*pair)[0], 53, &endpoint), 0);
		assert_string_equal(endpoint_format(&endpoint).text, (*pair)[1]);
	}
	EACH_WORD (bad,
		   "a.test 192.0.2.1: 192.0.2.1:0 192.0.2.1:65536 [192.0.2.1] [::1 [::1]53 :53")
		assert_int_equal(endpoint_parse(bad, 53, &endpoint), -EINVAL);
}

static const struct {
	enum address_kind kind;
	const char *addresses;
} kinds[] = {
	{ADDRESS_PUBLIC,
	 "1.0.0.0 9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 126.255.255.255 "
	 "128.0.0.0 169.253.255.255 169.255.0.0 172.15.255.255 172.32.0.0 192.0.1.0 "
	 "192.0.2.1 192.167.255.255 192.169.0.0 198.18.0.1 198.51.100.1 203.0.113.1 "
	 "223.255.255.255 2001:db8::1"},
	{ADDRESS_PRIVATE, "10.0.0.0 10.255.255.255 100.64.0.0 100.127.255.255 172.16.0.0 "
			  "172.31.255.255 192.168.0.0 192.168.255.255 fc00:: fdff::1 fec0::1 "
			  "64:ff9b:1::c000:201"},
	{ADDRESS_LINK_LOCAL, "169.254.0.0 169.254.255.255 fe80::1 febf::1"},
	{ADDRESS_METADATA, "169.254.169.254 169.254.170.2 169.254.170.23 100.100.100.200 "
			   "168.63.129.16 192.0.0.192 fd00:ec2::254 fd00:ec2::23 fd20:ce::254"},
	{ADDRESS_LOOPBACK, "127.0.0.0 127.255.255.255 ::1"},
	{ADDRESS_UNUSABLE, "0.0.0.0 0.255.255.255 192.0.0.1 224.0.0.1 240.0.0.1 255.255.255.255 :: "
			   "ff02::1 100::1 ::ffff:0:7f00:1"},
};

static void check_kind(const char *text, enum address_kind kind)
{
	struct address address = address_of(text);
	SCOPED_RULES exact = rules_of(text);

	if (address_classify(&address) != kind)
		fail_msg("%s is of kind %d", text, address_classify(&address));
	assert_int_equal(!rules_allow_address(&exact, &address, true, TCP(1)),
			 kind == ADDRESS_UNUSABLE);
	EACH_WORD (wide,
		   "public 0.0.0.0/0 0.0.0.0/1 128.0.0.0/1 ::ffff:0:0/96 ::/0 ::/1 8000::/1") {
		SCOPED_RULES rules = rules_of(wide);
		bool open = rules_allow_address(&rules, &address, false, TCP(1));

		if (kind == ADDRESS_PUBLIC ? !open && wide[0] == 'p' : open)
			fail_msg("%s is wrong about %s", wide, text);
	}
}

static void check_wrapped(const uint8_t *v4, enum address_kind kind)
{
	unsigned high = (unsigned)v4[0] << 8 | v4[1], low = (unsigned)v4[2] << 8 | v4[3];
	struct address inner = address_of_v4(v4);
	SCOPED_RULES for_inner = rules_of(address_format(&inner).text);
	char texts[5][48];

	snprintf(texts[0], sizeof(texts[0]), "::ffff:%x:%x", high, low);
	snprintf(texts[1], sizeof(texts[1]), "64:ff9b::%x:%x", high, low);
	snprintf(texts[2], sizeof(texts[2]), "2002:%x:%x::1", high, low);
	snprintf(texts[3], sizeof(texts[3]), "2001:0:c000:201::%x:%x", high ^ 0xffff, low ^ 0xffff);
	snprintf(texts[4], sizeof(texts[4]), "::%x:%x", high, low);
	for (size_t i = 0; i < ARRAY_LEN(texts); i++) {
		struct address wrapped = address_of(texts[i]);

		check_kind(texts[i], kind);
		assert_true(!(high | low) || rules_deny_address(&for_inner, &wrapped, UDP(1)));
		assert_true(!i || !rules_allow_address(&for_inner, &wrapped, false, UDP(1)));
	}
}

static void no_spelling_of_an_inner_address_passes_a_catch_all(void **state)
{
	(void)state;
	EACH (row, kinds) {
		EACH_WORD (text, row->addresses) {
			struct address address = address_of(text);

			check_kind(text, row->kind);
			if (address_is_v4(&address))
				check_wrapped(address.bytes + ADDRESS_V4_OFFSET, row->kind);
		}
	}
}

static void address_rules_open_only_what_they_are_explicit_about(void **state)
{
	static const struct {
		const char *rule, *address;
		bool allows, allows_own, denies;
	} rows[] = {
		{"public", "203.0.113.5", true, false, true},
		{"public", "10.0.0.1", false, false, false},
		{"0.0.0.0/0", "203.0.113.5", true, false, true},
		{"0.0.0.0/0", "2001:db8::1", false, false, false},
		{"::/0", "203.0.113.5", false, false, false},
		{"202.0.0.0/7", "203.0.113.5", true, false, true},
		{"203.0.0.0/8", "203.0.113.5", true, true, true},
		{"203.0.113.0/30", "203.0.113.4", false, false, false},
		{"2000::/15", "2001:db8::1", true, false, true},
		{"2001::/16", "2001:db8::1", true, true, true},
		{"10.0.0.0/7", "10.0.0.1", false, false, true},
		{"10.0.0.0/8", "10.0.0.1", true, true, true},
		{"::ffff:10.0.0.0/104", "10.0.0.1", true, true, true},
		{"192.0.0.0/8", "192.168.0.1", false, false, true},
		{"fc00::/7", "fd00::1", true, false, true},
		{"127.0.0.1", "::1", false, false, false},
		{"169.254.0.0/16", "169.254.1.1", true, true, true},
		{"169.254.169.254/31", "169.254.169.254", false, false, true},
		{"100.64.0.0/10", "100.100.100.200", false, false, true},
		{"fd00:ec2::/32", "fd00:ec2::254", false, false, true},
		{"64:ff9b::/96", "64:ff9b::203.0.113.5", true, true, true},
		{"64:ff9b::a00:0/127", "64:ff9b::10.0.0.1", false, false, true},
		{"localhost", "127.0.0.1", false, false, false},
	};

	(void)state;
	EACH (row, rows) {
		SCOPED_RULES rules = rules_of(row->rule);
		struct address address = address_of(row->address);

		if (!rules_allow_address(&rules, &address, false, UDP(1)) == row->allows ||
		    !rules_allow_address(&rules, &address, true, UDP(1)) == row->allows_own ||
		    !rules_deny_address(&rules, &address, UDP(1)) == row->denies)
			fail_msg("%s is wrong about %s", row->rule, row->address);
	}
}

static void ports_and_protocols_narrow_every_spelling(void **state)
{
	struct address address = address_of("2001:db8::1");

	(void)state;
	EACH_WORD (target, "[2001:db8::1] [2001:db8::/32] [2001:DB8::]/32 2001:db8::/32 Public") {
		char text[64];

		snprintf(text, sizeof(text), " TCP://%s:80, 8000-8100\r\n", target);

		SCOPED_RULES rules = rules_of(text);

		for (uint16_t port = 0; port < 8200; port++) {
			bool listed = port == 80 || (port >= 8000 && port <= 8100);

			assert_int_equal(!rules_allow_address(&rules, &address, 0, TCP(port)),
					 !listed);
			assert_int_equal(!rules_deny_address(&rules, &address, TCP(port)), !listed);
		}
		assert_null(rules_allow_address(&rules, &address, false, UDP(80)));
	}
}

static void names_match_on_label_boundaries(void **state)
{
	SCOPED_RULES exact = rules_of(" Example.TEST.\r\n");
	SCOPED_RULES below = rules_of("*.example.test");

	(void)state;
	assert_string_equal(rules_allow_lookup(&exact, "example.test"), "Example.TEST.");
	assert_null(rules_allow_lookup(&below, "example.test"));
	EACH_WORD (name, "a.example.test a.b.example.test") {
		assert_null(rules_allow_name(&exact, name, TCP(1)));
		assert_non_null(rules_allow_name(&below, name, TCP(1)));
	}
	EACH_WORD (name,
		   "badexample.test a.badexample.test a-example.test a.example.test.evil test") {
		assert_null(rules_allow_lookup(&exact, name));
		assert_null(rules_allow_lookup(&below, name));
	}
}

static void each_question_has_its_own_name_rules(void **state)
{
	/* Lookup, then TCP and UDP to port 443. */
	static const struct {
		const char *rule, *allows, *unchecked, *denies;
		bool plain;
	} rows[] = {
		{"a.test", "LT-", "--", "LTU", true},
		{"*.test:443", "LT-", "--", "-TU", true},
		{"a.test:80", "L--", "--", "---", true},
		{"tcp://a.test", "LT-", "T-", "-T-", false},
		{"udp://a.test", "L-U", "-U", "--U", false},
		{"public", "L--", "--", "---", false},
		{"0.0.0.0/0", "---", "--", "---", false},
	};

	(void)state;
	EACH (row, rows) {
		SCOPED_RULES rules = rules_of(row->rule);

		assert_int_equal(!rules_allow_lookup(&rules, "a.test"), row->allows[0] == '-');
		assert_int_equal(!rules_deny_lookup(&rules, "a.test"), row->denies[0] == '-');
		assert_int_equal(rule_is_plain_name(row->rule), row->plain);
		for (int i = 0; i < 2; i++) {
			struct service to = i ? UDP(443) : TCP(443);

			assert_int_equal(!rules_allow_name(&rules, "a.test", to),
					 row->allows[i + 1] == '-');
			assert_int_equal(!rules_deny_name(&rules, "a.test", to),
					 row->denies[i + 1] == '-');
			assert_int_equal(!rules_allow_unchecked(&rules, "a.test", to),
					 row->unchecked[i] == '-');
		}
	}
}

static void a_bad_rule_is_named_with_its_fix(void **state)
{
	static const char *const rows[][2] = {
		{"* *. *:443", "write public"},
		{"a*.test *a.test a.*.test *.*.test .a.test", "*.example.com"},
		{"https://a.test tcp://udp://a.test", "not a URL"},
		{"a.test/x a.test:443/x 192.0.2.1/x", "path"},
		{"10.1.2.3/8", "write 10.0.0.0/8"},
		{"2001:db8::1/32", "write 2001:db8::/32"},
		{"10.0.0.0/33 10.0.0.0/ 10.0.0.0/08", "0 to 32"},
		{"a.test: a.test:0 a.test:65536 a.test:80, a.test:1- a.test:+1 a.test:ssh",
		 "65535"},
		{"a.test:90-80", "write 80-90"},
		{"a.test:1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17", "more than 16"},
		{"[::1 [192.0.2.1] [::1]80 [::/8]/8 ::1:80,443", "("},
		{"a.test,b.test", "its own rule"},
		{"127.1 *.192.0.2.1 tcp://", "four decimal numbers"},
		{"b\u00fccher.test", "xn--"},
	};
	SCOPED_RULES rules = rules_of("kept.test:1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16");
	struct err err;

	(void)state;
	EACH (row, rows) {
		EACH_WORD (text, (*row)[0]) {
			if (rules_add(&rules, text, &err) != -EINVAL || !strstr(err.text, text) ||
			    !strstr(err.text, (*row)[1]))
				fail_msg("%s gave: %s", text, err.text);
		}
	}
	assert_int_equal(rules_count(&rules), 1);
	assert_non_null(rules_allow_name(&rules, "kept.test", TCP(16)));
}

static void lists_and_rules_have_limits(void **state)
{
	SCOPED_RULES rules = {0};
	char text[2 * RULE_TEXT_BYTES] = "";
	struct err err;

	(void)state;
	memset(text, 'a', sizeof(text) - 1);
	assert_int_equal(rules_add(&rules, text, &err), -EINVAL);
	assert_non_null(strstr(err.text, "longer than 511"));
	for (int i = 1; i <= RULES_MAX + 1; i++) {
		snprintf(text, sizeof(text), "a.test:1-%d", i);
		assert_int_equal(rules_add(&rules, text, &err), i <= RULES_MAX ? 0 : -E2BIG);
	}
	assert_string_equal(rules_allow_name(&rules, "a.test", TCP(7)), "a.test:1-7");
	assert_null(rules_allow_name(&rules, "a.test", TCP(RULES_MAX + 1)));
}

static void only_loopback_has_an_alias(void **state)
{
	static const char *const pairs[][2] = {
		{"127.1.2.3", "240.1.2.3"},
		{"::1", NET_HOST_V6},
		{"10.0.0.1", "10.0.0.1"},
		{"64:ff9b::7f00:1", "64:ff9b::7f00:1"},
	};

	(void)state;
	EACH (pair, pairs) {
		struct address on_host = address_of((*pair)[0]);
		struct address in_guest = address_for_guest(&on_host);
		struct address back = address_for_host(&in_guest);

		assert_string_equal(address_format(&in_guest).text, (*pair)[1]);
		assert_true(address_equal(&back, &on_host));
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(odd_spellings_are_no_name_address_or_rule),
		cmocka_unit_test(a_nul_anywhere_is_refused),
		cmocka_unit_test(names_are_folded_and_bounded),
		cmocka_unit_test(endpoints_read_and_print),
		cmocka_unit_test(no_spelling_of_an_inner_address_passes_a_catch_all),
		cmocka_unit_test(address_rules_open_only_what_they_are_explicit_about),
		cmocka_unit_test(ports_and_protocols_narrow_every_spelling),
		cmocka_unit_test(names_match_on_label_boundaries),
		cmocka_unit_test(each_question_has_its_own_name_rules),
		cmocka_unit_test(a_bad_rule_is_named_with_its_fix),
		cmocka_unit_test(lists_and_rules_have_limits),
		cmocka_unit_test(only_loopback_has_an_alias),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
