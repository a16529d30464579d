#include "tools/image/challenge.h"

#include <strings.h>

/* A scheme's name, or a parameter. */
struct item {
	const char *name, *value; /* `value` is NULL for a scheme, and may have its quotes */
	size_t name_len, value_len;
};

static size_t value_length(const char *value)
{
	size_t len = 1;

	if (*value != '"')
		return strcspn(value, ", \t");
	while (value[len] && value[len] != '"')
		len += value[len] == '\\' && value[len + 1] ? 2 : 1;
	return len + (value[len] == '"');
}

static bool next_item(const char **rest, struct item *item)
{
	const char *at = *rest + strspn(*rest, ", \t");

	*item = (struct item){.name = at, .name_len = strcspn(at, "=, \t")};
	at += item->name_len;
	at += strspn(at, " \t");
	if (*at == '=') {
		item->value = at + 1 + strspn(at + 1, " \t");
		item->value_len = value_length(item->value);
		at = item->value + item->value_len;
	}
	*rest = at;
	return item->name_len || item->value;
}

static bool is_named(const struct item *item, const char *name)
{
	return item->name_len == strlen(name) && !strncasecmp(item->name, name, item->name_len);
}

const char *challenge_find(const char *header, const char *scheme)
{
	for (struct item item; next_item(&header, &item);)
		if (!item.value && is_named(&item, scheme))
			return header;
	return NULL;
}

void challenge_parameter(const char *parameters, const char *name, struct buf *value)
{
	for (struct item item; next_item(&parameters, &item) && item.value;) {
		if (!is_named(&item, name))
			continue;
		for (size_t at = 0; at < item.value_len; at++) {
			if (item.value[at] == '"')
				continue;
			at += item.value[at] == '\\' && at + 1 < item.value_len;
			buf_printf(value, "%c", item.value[at]);
		}
		return;
	}
}
