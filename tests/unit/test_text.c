/* Parsing and printing sizes and times, and escaping untrusted text. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <errno.h>

#include "vmm/base/text.h"

#define REFUSED UINT64_MAX

struct example {
	const char *text;
	uint64_t value;
};

static void check_parser(int (*parse)(const char *, uint64_t *), const struct example *example)
{
	for (; example->text; example++) {
		uint64_t value = 0;
		int rc = parse(example->text, &value);

		if (example->value == REFUSED ? rc != -EINVAL : rc || value != example->value)
			fail_msg("'%s' gave %d and %llu", example->text, rc,
				 (unsigned long long)value);
	}
}

static void counts_are_whole_numbers(void **state)
{
	static const struct example examples[] = {
		{"0", 0},
		{" 42 ", 42},
		{"010", 10},
		{"", REFUSED},
		{"-1", REFUSED},
		{"1.0", REFUSED},
		{"1k", REFUSED},
		{"0x10", REFUSED},
		{"1 2", REFUSED},
		{"18446744073709551617", REFUSED},
		{0},
	};

	(void)state;
	check_parser(parse_count, examples);
}

static void sizes_are_powers_of_1024(void **state)
{
	static const struct example examples[] = {
		{"4096", 4096},
		{"512M", 512 * MIB},
		{"1.5G", 1536 * MIB},
		{" 2 GiB ", 2 * GIB},
		{"64kb", 64 * KIB},
		{".5k", 512},
		{"1T", 1024 * GIB},
		{"", REFUSED},
		{"G", REFUSED},
		{".", REFUSED},
		{"-1G", REFUSED},
		{"1.2.3M", REFUSED},
		{"1GG", REFUSED},
		{"1G1M", REFUSED},
		{"1e3", REFUSED},
		{"16777216T", REFUSED},
		{0},
	};

	(void)state;
	check_parser(parse_size, examples);
}

static void durations_add_up_and_never_round_to_zero(void **state)
{
	static const struct example examples[] = {
		{"0", 0},
		{"30", 30000},
		{"500ms", 500},
		{"1.5m", 90000},
		{"1H30M", 5400000},
		{"1h 30min", 5400000},
		{"2d", 172800000},
		{"0.0001s", 1},
		{"", REFUSED},
		{"s", REFUSED},
		{"-1s", REFUSED},
		{"1w", REFUSED},
		{"1s!", REFUSED},
		{"1 2", REFUSED},
		{"1.2.3", REFUSED},
		{"36526d", REFUSED},
		{"30000d30000d", REFUSED},
		{0},
	};

	(void)state;
	check_parser(parse_duration, examples);
}

static void sizes_and_times_print_briefly(void **state)
{
	(void)state;
	assert_string_equal(format_size(0).text, "0 B");
	assert_string_equal(format_size(1023).text, "1023 B");
	assert_string_equal(format_size(1536 * KIB).text, "1.5 MiB");
	assert_string_equal(format_size(8 * GIB).text, "8 GiB");
	assert_string_equal(format_size(UINT64_MAX).text, "16777216.0 TiB");
	assert_string_equal(format_duration(0).text, "0s");
	assert_string_equal(format_duration(1500).text, "1500ms");
	assert_string_equal(format_duration(90000).text, "90s");
	assert_string_equal(format_duration(3600000).text, "1h");
	assert_string_equal(format_time(951782400 * NS_PER_S + 7 * NS_PER_MS).text,
			    "2000-02-29T00:00:00.007Z");
}

static void dates_agree_with_the_c_library(void **state)
{
	(void)state;
	for (time_t at = 0; at < (time_t)(UINT64_MAX / NS_PER_S); at += 5 * 86400 - 1) {
		char expected[32];
		struct tm parts;

		strftime(expected, sizeof(expected), "%FT%T.000Z", gmtime_r(&at, &parts));
		assert_string_equal(format_time((uint64_t)at * NS_PER_S).text, expected);
	}
}

static void check_escape(const char *text, enum text_layout layout, const char *expected)
{
	SCOPED_BUF out = {0};

	text_escape(&out, slice_of_str(text), layout);
	buf_append(&out, "", 1);
	assert_string_equal((char *)out.data, expected);
}

static void control_characters_are_spelled_out(void **state)
{
	(void)state;
	check_escape("é € 😀", TEXT_ONE_LINE, "é € 😀");
	check_escape("\x1b[2J\x7f\n\t", TEXT_ONE_LINE, "\\x1b[2J\\x7f\\x0a\\x09");
	check_escape("\xc2\x9b", TEXT_LINES, "\\xc2\\x9b");
	check_escape("one\r\n\ttwo\rthree\r", TEXT_LINES, "one\n\ttwo\\x0dthree\\x0d");
}

static void invalid_utf8_is_spelled_out(void **state)
{
	(void)state;
	check_escape("\xc0\xaf", TEXT_LINES, "\\xc0\\xaf");
	check_escape("\xed\xa0\x80", TEXT_LINES, "\\xed\\xa0\\x80");
	check_escape("\xf4\x90\x80\x80", TEXT_LINES, "\\xf4\\x90\\x80\\x80");
	check_escape("\xe2\x82z\xff", TEXT_LINES, "\\xe2\\x82z\\xff");
	assert_int_equal(text_utf8_length((struct slice){(const uint8_t *)"€", 2}), 0);
}

static void text_is_copied_whole_or_not_at_all(void **state)
{
	char to[4];

	(void)state;
	assert_int_equal(text_copy(to, sizeof(to), "abc"), 0);
	assert_string_equal(to, "abc");
	assert_int_equal(text_copy(to, sizeof(to), "abcd"), -ENAMETOOLONG);
	assert_string_equal(to, "");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(counts_are_whole_numbers),
		cmocka_unit_test(sizes_are_powers_of_1024),
		cmocka_unit_test(durations_add_up_and_never_round_to_zero),
		cmocka_unit_test(sizes_and_times_print_briefly),
		cmocka_unit_test(dates_agree_with_the_c_library),
		cmocka_unit_test(control_characters_are_spelled_out),
		cmocka_unit_test(invalid_utf8_is_spelled_out),
		cmocka_unit_test(text_is_copied_whole_or_not_at_all),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
