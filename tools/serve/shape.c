#include "tools/serve/shape.h"

#include "guest/protocol.h"

#define CENTURY_S (100LL * 365 * 24 * 3600)

static const char *const demands[] = {
	[MEMBER_FLAG] = "must be true or false",
	[MEMBER_COUNT] = "must be a whole number from 0 to 2147483647",
	[MEMBER_LONG_TIME] = "must be a whole number of seconds, from 1 to 100 years",
	[MEMBER_TEXT] = "must be a string",
	[MEMBER_OBJECT] = "must be an object",
	[MEMBER_ARRAY] = "must be an array",
	[MEMBER_TEXT_MAP] = "must be an object of strings",
	[MEMBER_TEXT_LIST] = "must be an array of strings",
	[MEMBER_VARIABLES] =
		"must be an object of strings, whose names are not empty and have no =",
	[MEMBER_ONLY_TRUE] = "can only be true on this server (leave it out)",
	[MEMBER_UNSUPPORTED] = "is not implemented by this server (leave it out)",
};

static bool is_text_map(json_t *map, bool of_variables)
{
	const char *name;
	json_t *value;

	json_object_foreach (map, name, value)
		if (!json_is_string(value) || (of_variables && (!*name || strchr(name, '='))))
			return false;
	return json_is_object(map);
}

static bool is_text_list(const json_t *list)
{
	for (size_t i = 0; i < json_array_size(list); i++)
		if (!json_is_string(json_array_get(list, i)))
			return false;
	return json_is_array(list);
}

static bool is_of_kind(json_t *value, enum member_kind kind)
{
	switch (kind) {
	case MEMBER_FLAG:
		return json_is_boolean(value);
	case MEMBER_COUNT:
		return json_is_integer(value) && (uint64_t)json_integer_value(value) <= INT32_MAX;
	case MEMBER_LONG_TIME:
		return json_integer_value(value) > 0 && json_integer_value(value) <= CENTURY_S;
	case MEMBER_TEXT:
		return json_is_string(value);
	case MEMBER_OBJECT:
		return json_is_object(value);
	case MEMBER_ARRAY:
		return json_is_array(value);
	case MEMBER_TEXT_MAP:
	case MEMBER_VARIABLES:
		return is_text_map(value, kind == MEMBER_VARIABLES);
	case MEMBER_TEXT_LIST:
		return is_text_list(value);
	case MEMBER_ONLY_TRUE:
		return json_is_true(value);
	default:
		return json_is_false(value) || (json_is_array(value) && !json_array_size(value)) ||
		       (json_is_object(value) && !json_object_size(value));
	}
}

int shape_check(struct exchange *exchange, json_t *object, const struct member *shape)
{
	const char *name;
	json_t *value;
	void *next;

	json_object_foreach_safe (object, next, name, value) {
		const struct member *member = shape;

		while (member->name && strcmp(member->name, name) != 0)
			member++;

		enum member_kind kind = member->name ? member->kind : MEMBER_UNSUPPORTED;

		if (json_is_null(value))
			json_object_del(object, name);
		else if (!member->name || !is_of_kind(value, kind))
			return refuse(exchange, 400, "'%.100s' %s", name, demands[kind]);
	}
	for (; object && shape->name; shape++)
		if (shape->is_required && !json_object_get(object, shape->name))
			return refuse(exchange, 400, "'%s' is missing", shape->name);
	return 0;
}

json_t *shaped_body(struct exchange *exchange, const struct member *shape)
{
	json_t *body = exchange_json(exchange);

	return body && !shape_check(exchange, body, shape) ? body : NULL;
}

void put_variables(struct buf *fields, json_t *variables)
{
	const char *name;
	json_t *value;

	json_object_foreach (variables, name, value) {
		size_t begun = put_begin(fields, TAG_ENV);

		buf_printf(fields, "%s=%s", name, json_string_value(value));
		buf_append(fields, "", 1);
		put_end(fields, begun);
	}
}
