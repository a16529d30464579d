/* The bucket client's URLs, listings and sets. Amazon's addresses are tested here, with no socket.
 */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#include <cmocka.h>

#include "tools/remote/marks.h"
#include "tools/remote/s3_xml.h"

static struct s3_place place_of(const char *url, const char *region, const char *endpoint)
{
	struct s3_place place;
	struct err err;

	clearenv();
	setenv("AWS_DEFAULT_REGION", region, 1);
	setenv("AWS_ENDPOINT_URL", endpoint, 1);
	assert_int_equal(s3_place_find(&place, url, &err), 0);
	return place;
}

static void objects_have_these_urls(void **state)
{
	static const char *const cases[][5] = {
		{"s3://b", "", "", "k", "https://b.s3.us-east-1.amazonaws.com/k"},
		{"s3://b/p/q//", " eu-west-1\r", "", "k",
		 "https://b.s3.eu-west-1.amazonaws.com/p/q/k"},
		{"s3://b.c/p", "eu-west-1", "", "k", "https://s3.eu-west-1.amazonaws.com/b.c/p/k"},
		{"s3://b", "cn-north-1", "", "k", "https://b.s3.cn-north-1.amazonaws.com.cn/k"},
		{"s3://b/a b", "", "http://h:1/", "x/y+z:@", "http://h:1/b/a%20b/x/y%2Bz%3A%40"},
		{"s3://b", "", "https://h/s3", "a/../b%c/", "https://h/s3/b/a%21../b%25c%21"},
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
		struct s3_place place = place_of(cases[i][0], cases[i][1], cases[i][2]);
		SCOPED_BUF url = {0};

		s3_object_url(&place, cases[i][3], &url);
		assert_string_equal((const char *)url.data, cases[i][4]);
	}
}

static void a_query_is_sorted_and_encoded(void **state)
{
	struct s3_place place = place_of("s3://b/p", "", "");
	SCOPED_BUF first = {0};
	SCOPED_BUF next = {0};

	(void)state;
	s3_listing_url(&place, "a/", "a/+", NULL, &first);
	assert_string_equal((const char *)first.data,
			    "https://b.s3.us-east-1.amazonaws.com/"
			    "?list-type=2&max-keys=1000&prefix=p%2Fa%2F&start-after=p%2Fa%2F%2B");
	s3_listing_url(&place, "a/", "a/+", "1/=", &next);
	assert_string_equal(
		(const char *)next.data,
		"https://b.s3.us-east-1.amazonaws.com/"
		"?continuation-token=1%2F%3D&list-type=2&max-keys=1000&prefix=p%2Fa%2F");
}

static void the_specific_variables_come_first(void **state)
{
	struct s3_place place = place_of("s3://b", "general", "http://general");
	struct err err;

	(void)state;
	setenv("AWS_REGION", "specific", 1);
	setenv("AWS_ENDPOINT_URL_S3", "http://specific", 1);
	assert_int_equal(s3_place_find(&place, "s3://b", &err), 0);
	assert_string_equal(place.region, "specific");
	assert_string_equal(place.base, "http://specific/b");
}

static void nothing_can_lead_to_another_host(void **state)
{
	static const char *const cases[][3] = {
		{"s3://", "", ""},
		{"s3://a@h/p", "", ""},
		{"s3://h#/p", "", ""},
		{"s3://b/../c", "", ""},
		{"s3://b/p//q", "", ""},
		{"s3://b/p\nq", "", ""},
		{"https://b/p", "", ""},
		{"s3://b", "h.test/", ""},
		{"s3://b", "", "h:9000"},
		{"s3://b", "", "file:///"},
		{"s3://b", "", "http://u:hunter2@h"},
	};
	struct s3_place place;
	struct err err;

	(void)state;
	clearenv();
	for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
		setenv("AWS_REGION", cases[i][1], 1);
		setenv("AWS_ENDPOINT_URL", cases[i][2], 1);
		assert_int_equal(s3_place_find(&place, cases[i][0], &err), -EINVAL);
		assert_null(strstr(err.text, "hunter2"));
	}
}

static void only_a_whole_page_is_read(void **state)
{
	static struct s3_page page;
	struct s3_entry entry;
	struct slice xml = slice_of_str(
		"<?xml version=\"1.0\"?>\n<ListBucketResult xmlns=\"x\"><KeyCount>1</KeyCount>"
		"<NextContinuationToken>t&amp;</NextContinuationToken><IsTruncated>true</"
		"IsTruncated>"
		"<Contents><Key>&lt;&#233;&#x20AC;&#x1F600;</Key><ETag>&quot;e&#34;</ETag><Size>7</"
		"Size>"
		"<LastModified>1970-01-02T00:00:01.500Z</LastModified></Contents></"
		"ListBucketResult>");

	(void)state;
	assert_int_equal(s3_page_open(&page, xml), 0);
	assert_string_equal(page.token, "t&");
	assert_int_equal(s3_page_next(&page, &entry), 1);
	assert_string_equal(entry.key, "<\u00e9\u20ac\U0001F600");
	assert_string_equal(entry.etag, "\"e\"");
	assert_int_equal(entry.bytes, 7);
	assert_int_equal(entry.modified, 86401);
	assert_int_equal(s3_page_next(&page, &entry), 0);
	while (xml.len--)
		assert_int_equal(s3_page_open(&page, xml), -EBADMSG);
}

static void a_set_holds_each_mark_once(void **state)
{
	const uint64_t count = 50000, odd = 0x9e3779b97f4a7c15;
	SCOPED_MARKS marks = {0};

	(void)state;
	for (uint64_t i = 0; i < count; i++) {
		marks_add(&marks, i * odd);
		marks_add(&marks, i / 2 * odd);
		marks_add(&marks, i * odd);
	}
	marks_sort(&marks);
	assert_int_equal(marks.count, count);
	assert_true(marks.capacity < count * 3 / 2);
	for (uint64_t i = 0; i < 2 * count; i++)
		assert_int_equal(marks_have(&marks, i * odd), i < count);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(objects_have_these_urls),
		cmocka_unit_test(a_query_is_sorted_and_encoded),
		cmocka_unit_test(the_specific_variables_come_first),
		cmocka_unit_test(nothing_can_lead_to_another_host),
		cmocka_unit_test(only_a_whole_page_is_read),
		cmocka_unit_test(a_set_holds_each_mark_once),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
