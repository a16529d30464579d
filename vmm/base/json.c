#include "vmm/base/json.h"

#include "vmm/base/text.h"

json_t *json_text(struct slice text)
{
	SCOPED_BUF valid = {0};

	for (size_t at = 0; at < text.len;) {
		size_t len = text_utf8_length((struct slice){text.data + at, text.len - at});

		if (len)
			buf_append(&valid, text.data + at, len);
		else
			buf_append(&valid, "\xef\xbf\xbd", 3);
		at += len ? len : 1;
	}
	return valid.failed ? NULL
			    : json_stringn_nocheck(valid.len ? (char *)valid.data : "", valid.len);
}

json_t *json_text_or_null(const char *text)
{
	return text && *text ? json_text(slice_of_str(text)) : json_null();
}

const char *json_c_string(const json_t *value)
{
	const char *text = json_string_value(value);

	return text && strlen(text) == json_string_length(value) ? text : NULL;
}

json_t *json_count(uint64_t count)
{
	return json_integer((json_int_t)min_u64(count, INT64_MAX));
}

json_t *json_count_or_null(uint64_t count)
{
	return count ? json_count(count) : json_null();
}

json_t *json_time(uint64_t realtime_ns)
{
	return realtime_ns ? json_string(format_time(realtime_ns).text) : json_null();
}
