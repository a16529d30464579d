#include "snapshot/image_config.h"

#include "vmm/base/text.h"

static int check_field(const struct field *field, struct err *err)
{
	const char *text = value_str(field->value);

	if (!text)
		return err_set(err, EINVAL, "its configuration holds a NUL byte");
	if (field->tag == CONFIG_ENV && (text[0] == '=' || !strchr(text, '=')))
		return err_set(err, EINVAL, "its variable '%.100s' is not NAME=value", text);
	if (field->tag == CONFIG_WORKDIR && text[0] != '/')
		return err_set(err, EINVAL, "its working directory '%.100s' is not absolute", text);
	return 0;
}

int image_config_check(struct slice config, struct err *err)
{
	struct field field;
	int rc = 0;

	if (config.len > IMAGE_CONFIG_MAX_BYTES)
		return err_set(err, EFBIG, "its variables and commands take more than %s",
			       format_size(IMAGE_CONFIG_MAX_BYTES).text);
	while (!rc && field_next(&config, &field))
		if (field.tag <= CONFIG_LAST_STRING)
			rc = check_field(&field, err);
	return !rc && config.len ? err_set(err, EINVAL, "its configuration is malformed") : rc;
}
