/* The parts of a pull that read text. Rules about remote hosts are tested here, with no socket. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "tools/image/challenge.h"
#include "tools/image/origin.h"
#include "tools/image/reference.h"

#define HEX "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"

static void references_read_as_in_docker(void **state)
{
	static const char *const cases[][4] = {
		{"python", DOCKER_HUB, "library/python", "latest"},
		{"python:3.12-slim", DOCKER_HUB, "library/python", "3.12-slim"},
		{"team/app", DOCKER_HUB, "team/app", "latest"},
		{"docker.io/python", DOCKER_HUB, "library/python", "latest"},
		{"index.docker.io/team/app:V_1", DOCKER_HUB, "team/app", "V_1"},
		{"localhost:5000", DOCKER_HUB, "library/localhost", "5000"},
		{"localhost/app", "localhost", "app", "latest"},
		{"Mirror/app", "mirror", "app", "latest"},
		{"r.example:5000/a/b__c--d.e:1", "r.example:5000", "a/b__c--d.e", "1"},
		{"[::1]:5000/app", "[::1]:5000", "app", "latest"},
		{"app@sha256:" HEX, DOCKER_HUB, "library/app", "sha256:" HEX},
		{"r.example/app:1@sha256:" HEX, "r.example", "app", "sha256:" HEX},
	};
	struct reference reference;
	struct err err;

	(void)state;
	for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
		assert_int_equal(reference_parse(cases[i][0], &reference, &err), 0);
		assert_string_equal(reference.registry, cases[i][1]);
		assert_string_equal(reference.repository, cases[i][2]);
		assert_string_equal(reference.version, cases[i][3]);
		assert_int_equal(reference.has_digest, strchr(cases[i][0], '@') != NULL);
	}
}

static void a_bad_reference_is_explained(void **state)
{
	static const char *const cases[][2] = {
		{"", "path"},
		{"Python", "lower-case"},
		{"a//b", "path"},
		{"r.example/../v2", "path"},
		{"r.example/a?b", "path"},
		{"r.example/", "path"},
		{"app:", "tag"},
		{"app:1\n", "tag"},
		{"app:" HEX HEX "0", "tag"},
		{"app@sha256:12", "digest"},
		{"user@r.example/app", "digest"},
		{"./app", "host"},
		{"r.example:http/app", "host"},
		{"https://r.example/app", "scheme"},
		{HEX HEX HEX HEX, "too long"},
	};
	struct reference reference;
	struct err err;

	(void)state;
	for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
		assert_int_equal(reference_parse(cases[i][0], &reference, &err), -EINVAL);
		assert_non_null(strstr(strstr(err.text, "reference: "), cases[i][1]));
	}
}

static void credentials_belong_to_one_host_and_port(void **state)
{
	(void)state;
	assert_true(registry_has_key(DOCKER_HUB, "https://index.docker.io/v1/"));
	assert_true(registry_has_key(DOCKER_HUB, "docker.io"));
	assert_true(registry_has_key("r.example:5000", "https://R.example:5000/v2/"));
	assert_false(registry_has_key("r.example", "r.example:5000"));
	assert_false(registry_has_key("r.example:5000", "r.example"));
	assert_false(registry_has_key("r.example", "docker.io"));
	assert_false(registry_has_key(DOCKER_HUB, "docker.io.example"));
}

static bool is_loopback(const char *url)
{
	struct origin origin;
	struct err err;

	assert_int_equal(origin_of(url, &origin, &err), 0);
	return origin.is_loopback;
}

static void loopback_is_told_by_the_host_alone(void **state)
{
	struct origin origin;
	struct err err;

	(void)state;
	assert_true(is_loopback("http://127.8.0.1:5000/v2/"));
	assert_true(is_loopback("http://LocalHost/"));
	assert_true(is_loopback("http://[::1]:5000/"));
	assert_false(is_loopback("http://127.0.0.1.example/"));
	assert_false(is_loopback("http://localhost@r.example/"));
	assert_false(is_loopback("http://192.0.2.1/"));
	assert_int_equal(origin_of("file:///blob", &origin, &err), -EINVAL);
	assert_int_equal(origin_of("ftp://r.example/blob", &origin, &err), -EINVAL);
}

static void expect_realm(const char *header, const char *expected)
{
	SCOPED_BUF realm = {0};

	challenge_parameter(challenge_find(header, "Bearer"), "realm", &realm);
	assert_string_equal(realm.len ? (const char *)realm.data : "", expected);
}

static void challenges_read_in_any_spelling(void **state)
{
	(void)state;
	expect_realm("Bearer realm=\"a\",service=\"b\"", "a");
	expect_realm("bearer scope=\"x:pull,realm=no\" , REALM = a", "a");
	expect_realm("Basic realm=\"a\", Bearer realm=\"b\\\"c\"", "b\"c");
	expect_realm("Bearer service=s, Basic realm=\"a\"", "");
	expect_realm("Bearer a=,=,realm=\"open\\", "open\\");
	assert_null(challenge_find("Basic realm=\"Bearer\"", "Bearer"));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(references_read_as_in_docker),
		cmocka_unit_test(a_bad_reference_is_explained),
		cmocka_unit_test(credentials_belong_to_one_host_and_port),
		cmocka_unit_test(loopback_is_told_by_the_host_alone),
		cmocka_unit_test(challenges_read_in_any_spelling),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
