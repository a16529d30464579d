/* JSON that is written directly reads back as Jansson's own would. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "vmm/base/json.h"
#include "vmm/protocol/members.h"

/* Takes both. */
static void assert_reads_as(struct buf *written, json_t *expected)
{
	json_t *read = json_loadb((const char *)written->data, written->len,
				  JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);

	for (size_t i = 0; i < written->len; i++)
		assert_in_range(written->data[i], ' ', '~');
	assert_true(json_equal(read, expected));
	json_decref(read);
	json_decref(expected);
	buf_free(written);
}

static void any_bytes_stay_one_string(void **state)
{
	static const uint8_t edges[] = {0,    '\n', 0x1b, '"',  '\\', 'a',  0x7f, 0x80, 0x8f, 0x90,
					0xa0, 0xbf, 0xc0, 0xc2, 0xdf, 0xe0, 0xed, 0xef, 0xf0, 0xf4};
	const size_t n = ARRAY_LEN(edges);

	(void)state;
	for (size_t i = 0; i < n * n * n * 3; i++) {
		const uint8_t bytes[] = {edges[i % n], edges[i / n % n], edges[i / n / n % n],
					 "\"\x80\xbf"[i / n / n / n]};
		struct slice text = {bytes, sizeof(bytes)};
		struct buf out = {0};

		member_text(&out, NULL, text);
		assert_reads_as(&out, json_text(text));
	}
}

static void members_nest_and_mix_with_janssons(void **state)
{
	struct buf out = {0};

	(void)state;
	member_raw(&out, NULL, "{");
	member_raw(&out, "list", "[");
	member_text_or_null(&out, NULL, "[");
	member_text_or_null(&out, NULL, "");
	member_count(&out, NULL, 0);
	member_count(&out, NULL, UINT64_MAX);
	member_close(&out, ']');
	members_take(&out, NULL);
	members_take(&out, json_pack("{s:i}", "taken", 1));
	member_flag(&out, "flag", true);
	member_time(&out, "time", 1500 * NS_PER_MS);
	member_close(&out, '}');
	assert_reads_as(&out, json_pack("{s:[s, n, i, I], s:i, s:b, s:s}", "list", "[", 0,
					(json_int_t)INT64_MAX, "taken", 1, "flag", true, "time",
					"1970-01-01T00:00:01.500Z"));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(any_bytes_stay_one_string),
		cmocka_unit_test(members_nest_and_mix_with_janssons),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
