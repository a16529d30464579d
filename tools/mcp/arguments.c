#include "tools/mcp/arguments.h"

/* Up to here, every whole number is exact as a double. */
#define LARGEST_NUMBER 0x1p53

static bool is_whole(double number)
{
	return number >= -LARGEST_NUMBER && number <= LARGEST_NUMBER &&
	       number == (double)(int64_t)number;
}

static int check_integer(const char *name, const json_t *schema, const json_t *value,
			 struct err *err)
{
	json_int_t least = json_integer_value(json_object_get(schema, "minimum"));
	const json_t *most = json_object_get(schema, "maximum");
	double number = json_number_value(value);

	if (!json_is_number(value) || !is_whole(number) || number < (double)least)
		return err_set(err, EINVAL, "%s must be a whole number from %lld up", name, least);
	if (most && number > json_number_value(most))
		return err_set(err, EINVAL, "%s may be at most %lld", name,
			       json_integer_value(most));
	return 0;
}

static bool is_map_of_strings(json_t *map)
{
	const char *key;
	json_t *value;

	json_object_foreach (map, key, value) {
		if (!json_is_string(value))
			return false;
	}
	return json_is_object(map);
}

static int check_value(const char *name, const json_t *schema, json_t *value, struct err *err)
{
	const char *type = json_string_value(json_object_get(schema, "type"));

	if (!strcmp(type, "integer"))
		return check_integer(name, schema, value, err);
	if (!strcmp(type, "object"))
		return is_map_of_strings(value)
			       ? 0
			       : err_set(err, EINVAL, "%s must be an object of strings", name);
	if (!strcmp(type, "boolean") ? json_is_boolean(value) : json_is_string(value))
		return 0;
	return err_set(err, EINVAL, "%s must be a %s", name, type);
}

static int unknown_argument(const char *name, json_t *properties, struct err *err)
{
	SCOPED_BUF known = {0};
	const char *key;
	json_t *value;

	json_object_foreach (properties, key, value) {
		buf_printf(&known, "%s%s", known.len ? ", " : "", key);
	}
	return err_set(err, EINVAL, "this tool has no argument '%.100s' (it takes: %s)", name,
		       known.len ? (char *)known.data : "");
}

int arguments_check(json_t *schema, json_t *arguments, struct err *err)
{
	json_t *properties = json_object_get(schema, "properties");
	json_t *required = json_object_get(schema, "required"), *value;
	const char *name;

	json_object_foreach (arguments, name, value) {
		const json_t *property = json_object_get(properties, name);
		int rc = !property             ? unknown_argument(name, properties, err)
			 : json_is_null(value) ? 0
					       : check_value(name, property, value, err);

		if (rc)
			return rc;
	}
	for (size_t i = 0; i < json_array_size(required); i++) {
		name = json_string_value(json_array_get(required, i));
		value = json_object_get(arguments, name);
		if (!value || json_is_null(value))
			return err_set(err, EINVAL, "the argument %s is required", name);
	}
	return 0;
}

int argument_text(const json_t *arguments, const char *name, const char **text, struct err *err)
{
	const json_t *value = json_object_get(arguments, name);

	*text = json_c_string(value);
	if (!*text && json_is_string(value))
		return err_set(err, EINVAL, "%s cannot hold a NUL character", name);
	if (*text && !**text)
		*text = NULL;
	return 0;
}

struct slice argument_bytes(const json_t *arguments, const char *name)
{
	const json_t *value = json_object_get(arguments, name);

	return json_is_string(value) ? (struct slice){(const uint8_t *)json_string_value(value),
						      json_string_length(value)}
				     : slice_of_str("");
}

uint64_t argument_count(const json_t *arguments, const char *name, uint64_t fallback)
{
	const json_t *value = json_object_get(arguments, name);

	return json_is_number(value) ? (uint64_t)json_number_value(value) : fallback;
}
