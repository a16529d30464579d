/* Checking the members of a request's JSON. An unknown one is refused, never ignored. */
#pragma once

#include "tools/serve/exchange.h"

enum member_kind {
	MEMBER_FLAG,
	MEMBER_COUNT,     /* an integer from 0 to 2^31 - 1 */
	MEMBER_LONG_TIME, /* seconds, from 1 to 100 years */
	MEMBER_TEXT,
	MEMBER_OBJECT,
	MEMBER_ARRAY,
	MEMBER_TEXT_MAP,
	MEMBER_TEXT_LIST,
	MEMBER_VARIABLES,   /* a text map whose keys can be the names of variables */
	MEMBER_ONLY_TRUE,   /* a flag whose other value is not implemented */
	MEMBER_UNSUPPORTED, /* may only be false or empty */
};

/* A table of these ends with one that has no name. */
struct member {
	const char *name;
	enum member_kind kind;
	bool is_required;
};

/* Removes members that are null. `object` may be NULL, for one that is absent. */
MUST_CHECK int shape_check(struct exchange *exchange, json_t *object, const struct member *shape);
/* The body, checked so. NULL after a refusal. */
json_t *shaped_body(struct exchange *exchange, const struct member *shape);

static inline const char *text_member(const json_t *object, const char *name)
{
	return json_string_value(json_object_get(object, name));
}

static inline bool is_text_member(const json_t *object, const char *name, const char *text)
{
	return text_member(object, name) && !strcmp(text_member(object, name), text);
}

static inline bool flag_member(const json_t *object, const char *name)
{
	return json_is_true(json_object_get(object, name));
}

static inline uint64_t count_member(const json_t *object, const char *name, uint64_t fallback)
{
	const json_t *value = json_object_get(object, name);

	return json_is_integer(value) ? (uint64_t)json_integer_value(value) : fallback;
}

/* Appends a TAG_ENV field for each member of a map of variables, which may be NULL. */
void put_variables(struct buf *fields, json_t *variables);
