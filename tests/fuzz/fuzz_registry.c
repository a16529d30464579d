/* No reference can put a stray character in a URL, and any challenge can be read. */
#include "tests/fuzz/fuzz.h"
#include "tools/image/challenge.h"
#include "tools/image/reference.h"

#define WORD "abcdefghijklmnopqrstuvwxyz0123456789._-"

static bool has_only(const char *text, const char *allowed)
{
	return *text && !text[strspn(text, allowed)];
}

static void check_text(const char *text)
{
	const char *parameters = challenge_find(text, "Bearer");
	SCOPED_BUF realm = {0};
	struct reference reference;
	struct err err;

	if (parameters)
		challenge_parameter(parameters, "realm", &realm);
	check(realm.len <= strlen(text));
	if (reference_parse(text, &reference, &err))
		return;
	check(has_only(reference.registry, WORD ":[]"));
	check(has_only(reference.repository, WORD "/") && !strstr(reference.repository, ".."));
	check(has_only(reference.version, WORD ":ABCDEFGHIJKLMNOPQRSTUVWXYZ"));
	check(reference.version[0] != '.');
}

void fuzz_one(struct slice input)
{
	struct field field;

	if (field_next(&input, &field) && value_str(field.value))
		check_text(value_str(field.value));
}

void fuzz_seeds(void)
{
	static const char *const texts[] = {
		"python:3.12", "[::1]:5000/a__b/c-d:V1",
		"r.test/a@sha256:0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef",
		"Basic realm=a, Bearer service=\"b,c\",realm=\"https://r.test/\\\"\""};
	struct buf seed = {0};

	for (size_t i = 0; i < ARRAY_LEN(texts); i++) {
		put_str(&seed, 1, texts[i]);
		seed_add(&seed);
	}
}
