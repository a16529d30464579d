/* The network's settings and events. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "vmm/net/event.h"
#include "vmm/net/layout.h"
#include "vmm/net/settings.h"

#define PEM "-----BEGIN CERTIFICATE-----\r\n"

/* Frees the settings. `words` are in the message, if it fails. */
static void expect(struct buf *settings, int rc, const char *words)
{
	struct err err = {""};

	if (net_settings_check(buf_slice(settings), &err) != rc || !strstr(err.text, words) ||
	    strstr(err.text, "pasted"))
		fail_msg("wanted %d and '%s', but got '%s'", rc, words, err.text);
	buf_free(settings);
}

static void put_secret(struct buf *out, const char *name, const char *host, uint16_t tag,
		       const char *source)
{
	size_t begun = put_begin(out, SETTING_SECRET);

	put_str(out, SECRET_NAME, name);
	put_str(out, SECRET_HOST, host);
	put_str(out, tag, source);
	put_end(out, begun);
}

static void put_port(struct buf *out, uint64_t on_host, uint64_t in_guest)
{
	size_t begun = put_begin(out, SETTING_PORT);

	put_u64(out, PORT_ON_HOST, on_host);
	put_u64(out, PORT_IN_GUEST, in_guest);
	put_end(out, begun);
}

static void each_option_is_checked_counted_and_kept_from_a_tap(void **state)
{
	static const struct {
		const char *option, *good, *bad;
		int most;
		uint16_t tag;
	} rows[] = {
		{"--allow", "a.test", "*", RULES_MAX, SETTING_ALLOW},
		{"--deny", "10.0.0.0/8", "10.1", RULES_MAX, SETTING_DENY},
		{"--ask", "/bin/true", "true", 1, SETTING_ASK},
		{"--dns", "[::1]:5353", "dns.test", 1, SETTING_DNS},
		{"--ca", PEM, "hello", 1, SETTING_CA},
		{"--tap", "tap456789012345", "tap4567890123456", 1, SETTING_TAP},
	};
	struct buf out = {0};

	(void)state;
	expect(&out, 0, "");
	for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
		uint16_t tag = rows[i].tag;

		for (int extra = 0; extra < 2; extra++) {
			for (int n = 0; n < rows[i].most + extra; n++)
				put_str(&out, tag, rows[i].good);
			assert_int_equal(net_settings_need_gateway(buf_slice(&out)),
					 tag == SETTING_ALLOW || tag == SETTING_ASK);
			expect(&out, -extra * (rows[i].most > 1 ? E2BIG : EINVAL),
			       extra ? rows[i].option : "");
		}
		put_str(&out, tag, rows[i].bad);
		expect(&out, -EINVAL, rows[i].option);
		put_bytes(&out, tag, "a.test\0b", 9);
		expect(&out, -EBADMSG, rows[i].option);
		put_str(&out, tag, rows[i].good);
		put_str(&out, SETTING_TAP, "tap0");
		expect(&out, -EINVAL, tag == SETTING_TAP ? "at most 1" : "bypasses the gateway");
	}
}

static void unknown_damaged_and_huge_settings_are_refused(void **state)
{
	struct buf out = {0};

	(void)state;
	put_u64(&out, SETTING_PORT + 1, 1);
	expect(&out, -EPROTONOSUPPORT, "newer");
	put_str(&out, SETTING_DENY, "a.test");
	out.len--;
	expect(&out, -EBADMSG, "malformed");
	while (out.len <= NET_SETTINGS_MAX_BYTES)
		put_str(&out, SETTING_CA, PEM);
	expect(&out, -E2BIG, "768 KiB");
}

static void secrets_are_references_with_hosts(void **state)
{
	static const struct {
		const char *name, *host, *source, *words;
		uint16_t tag;
		int rc;
	} rows[] = {
		{"_Key1", "*.a.test:8443", "/key", "", SECRET_FILE, 0},
		{"sk-pasted", "a.test", "V", "name", SECRET_VARIABLE, -EINVAL},
		{"1K", "a.test", "V", "name", SECRET_VARIABLE, -EINVAL},
		{"K", "a.test", "sk-pasted", "source", SECRET_VARIABLE, -EINVAL},
		{"K", "a.test", "pasted", "source", SECRET_FILE, -EINVAL},
		{"K", "a.test", NULL, "source", SECRET_FILE, -EINVAL},
		{"K", "a.test", "pasted", "malformed", SECRET_VALUE, -EBADMSG},
		{"K", NULL, "V", "hosts", SECRET_VARIABLE, -EINVAL},
		{"K", "public", "V", "bad host", SECRET_VARIABLE, -EINVAL},
		{"K", "192.0.2.1", "V", "bad host", SECRET_VARIABLE, -EINVAL},
		{"K", "tcp://a.test", "V", "bad host", SECRET_VARIABLE, -EINVAL},
	};
	struct buf out = {0};
	char name[66] = "";

	(void)state;
	for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
		put_secret(&out, rows[i].name, rows[i].host, rows[i].tag, rows[i].source);
		assert_true(net_settings_need_gateway(buf_slice(&out)));
		expect(&out, rows[i].rc, rows[i].words);
	}
	for (size_t len = 64; len <= 65; len++) {
		put_secret(&out, memset(name, 'K', len), "a.test", SECRET_VARIABLE, "V");
		expect(&out, len == 64 ? 0 : -EINVAL, "");
	}
	for (int extra = 0; extra < 2; extra++) {
		for (int i = 0; i < NET_MAX_SECRETS + extra; i++)
			put_secret(&out, name + 1 + i, "a.test", SECRET_VARIABLE, "V");
		expect(&out, extra ? -E2BIG : 0, "");
	}
	put_secret(&out, "K", "a.test", SECRET_VARIABLE, "V");
	put_secret(&out, "K", "b.test", SECRET_VARIABLE, "V");
	expect(&out, -EINVAL, "K is given twice");
	put_secret(&out, "K", "a.test", SECRET_VARIABLE, "V");
	put_str(&out, SETTING_TAP, "tap0");
	expect(&out, -EINVAL, "with --secret");
}

static void ports_are_in_range_and_distinct(void **state)
{
	struct buf out = {0};

	(void)state;
	for (unsigned extra = 0; extra < 2; extra++) {
		put_str(&out, SETTING_TAP, "tap0");
		for (unsigned i = 0; i < NET_MAX_PORTS + extra; i++)
			put_port(&out, 65535 - i, 80);
		expect(&out, extra ? -E2BIG : 0, "");
	}
	put_port(&out, 80, 1);
	put_port(&out, 80, 2);
	expect(&out, -EINVAL, "80 is published twice");
	put_port(&out, 65536, 1);
	expect(&out, -EINVAL, "65535");
	put_port(&out, 1, 0);
	expect(&out, -EINVAL, "65535");
}

static void a_refusal_suggests_a_rule_or_gives_a_reason(void **state)
{
	static const struct {
		const char *name, *to, *fix;
		uint8_t protocol;
	} rows[] = {
		{"a.test", NULL, "a.test", 0},
		{"", NULL, "", 0},
		{"public", NULL, "", 0},
		{NET_HOST_NAME, NULL, "", 0},
		{"a.test", "192.0.2.1:443", "a.test:443", PROTOCOL_TCP},
		{"a.test", "192.0.2.1:123", "udp://a.test:123", PROTOCOL_UDP},
		{"public", "192.0.2.1:443", "192.0.2.1:443", PROTOCOL_TCP},
		{NULL, "[2001:db8::1]:123", "[2001:db8::1]:123", PROTOCOL_UDP},
		{"a.test", "10.0.0.1:80", "10.0.0.1:80", PROTOCOL_TCP},
		{"a.test", "[64:ff9b::a00:1]:80", "[64:ff9b::a00:1]:80", PROTOCOL_TCP},
		{NULL, "192.0.2.1", "", PROTOCOL_ICMP},
		{NULL, "192.0.2.1", "", PROTOCOL_TCP},
		{"a.test", "224.0.0.1:80", "", PROTOCOL_UDP},
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
		struct net_event event = {0};
		struct endpoint to;

		assert_true(!rows[i].to || !endpoint_parse(rows[i].to, 0, &to));
		net_event_suggest(&event, rows[i].name, rows[i].protocol, rows[i].to ? &to : NULL);
		assert_string_equal(event.fix, rows[i].fix);
		assert_string_equal(event.name.text, rows[i].name ? rows[i].name : "");
		assert_int_not_equal(!event.fix[0], !event.reason[0]);
	}
}

static int pass_on(const struct net_event *sent, struct net_event *heard)
{
	SCOPED_BUF record = {0};

	net_event_encode(sent, &record);
	return net_event_decode(heard, buf_slice(&record));
}

static void events_arrive_whole_and_harmless(void **state)
{
	static const struct net_event full = {
		.kind = NET_DROPPED,
		.verdict = NET_LIMITED,
		.name = {"a.test"},
		.protocol = PROTOCOL_UDP,
		.to = {{{1, 2}}, 3},
		.rule = "ask",
		.fix = "a.test:3",
		.reason = "why",
		.tell_user = true,
		.bytes_out = 4,
		.bytes_in = 5,
		.duration_us = 6,
		.count = 7,
		.secrets_used = 8,
		.record_type = 9,
		.address_count = DNS_MAX_ADDRESSES,
		.addresses = {[DNS_MAX_ADDRESSES - 1] = {{10}}},
		.pinned_until_ns = UINT64_MAX,
	};
	static const struct net_event bad[] = {
		{.kind = NET_DROPPED + 1}, {.verdict = NET_LIMITED + 1}, {.protocol = 2},
		{.name = {"a b"}},         {.fix = "a.test; reboot"},    {.fix = "a.test\n"},
	};
	struct net_event heard;

	(void)state;
	assert_int_equal(pass_on(&full, &heard), 0);
	assert_memory_equal(&heard, &full, sizeof(full));
	assert_int_equal(pass_on(&(struct net_event){.reason = "\033[2J\n\x9b"}, &heard), 0);
	assert_string_equal(heard.reason, "?[2J??");
	for (size_t i = 0; i < ARRAY_LEN(bad); i++)
		assert_int_equal(pass_on(&bad[i], &heard), -EBADMSG);
	assert_int_equal(net_event_decode(&heard, slice_of_str("")), -EBADMSG);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(each_option_is_checked_counted_and_kept_from_a_tap),
		cmocka_unit_test(unknown_damaged_and_huge_settings_are_refused),
		cmocka_unit_test(secrets_are_references_with_hosts),
		cmocka_unit_test(ports_are_in_range_and_distinct),
		cmocka_unit_test(a_refusal_suggests_a_rule_or_gives_a_reason),
		cmocka_unit_test(events_arrive_whole_and_harmless),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
