#include "vmm/client/build_config.h"

#include "vmm/client/interpreter.h"

/* Removes the fields of `tag` whose values start with `prefix`. */
static void drop(struct buf *config, uint16_t tag, struct slice prefix)
{
	struct buf kept = {.failed = config->failed};
	struct slice rest = buf_slice(config);

	for (struct field field; field_next(&rest, &field);)
		if (field.tag != tag || field.value.len < prefix.len ||
		    memcmp(field.value.data, prefix.data, prefix.len) != 0)
			put_bytes(&kept, field.tag, field.value.data, field.value.len);
	buf_free(config);
	*config = kept;
}

const char *build_config_get(const struct buf *config, uint16_t tag)
{
	struct fields in = fields_of(buf_slice(config));

	return get_str_or(&in, tag, NULL);
}

void build_config_set(struct buf *config, uint16_t tag, const char *text)
{
	drop(config, tag, slice_of_str(""));
	if (text && *text)
		put_str(config, tag, text);
}

void build_config_set_variable(struct buf *config, const char *assignment)
{
	drop(config, CONFIG_ENV,
	     (struct slice){(const uint8_t *)assignment, strcspn(assignment, "=") + 1});
	put_str(config, CONFIG_ENV, assignment);
}

void build_config_set_workdir(struct buf *config, const char *path)
{
	const char *present = *path == '/' ? NULL : build_config_get(config, CONFIG_WORKDIR);
	bool needs_slash = *path != '/' && (!present || present[strlen(present) - 1] != '/');
	SCOPED_BUF whole = {0};

	buf_printf(&whole, "%s%s%s", present ? present : "", needs_slash ? "/" : "", path);
	config->failed |= whole.failed;
	build_config_set(config, CONFIG_WORKDIR, (const char *)whole.data);
}

static void set_words(struct buf *config, uint16_t tag, const char *const *words)
{
	build_config_set(config, tag, words[0]);
	while (*++words)
		put_str(config, tag, *words);
}

int build_config_set_commands(struct buf *config, const struct build_commands *commands,
			      struct err *err)
{
	/* As in Docker, the old entry point's arguments go with it. */
	if (commands->entrypoint) {
		set_words(config, CONFIG_ENTRYPOINT, commands->entrypoint);
		build_config_set(config, CONFIG_CMD, NULL);
	}
	if (commands->cmd)
		set_words(config, CONFIG_CMD, commands->cmd);
	if (commands->start && commands->interpreter)
		return err_set(err, EINVAL,
			       "--interpreter is itself the start command (leave out --start)");
	if (commands->start || commands->interpreter) {
		build_config_set(config, CONFIG_START, commands->start);
		build_config_set(config, CONFIG_READY, NULL);
		build_config_set(config, CONFIG_REHEARSE, NULL);
	}
	if (commands->interpreter)
		interpreter_put_config(config);
	if (commands->ready)
		build_config_set(config, CONFIG_READY, commands->ready);
	if (commands->ready_ms) {
		build_config_set(config, CONFIG_READY_MS, NULL);
		put_u64(config, CONFIG_READY_MS, commands->ready_ms);
	}
	if (build_config_get(config, CONFIG_READY) && !build_config_get(config, CONFIG_START))
		return err_set(err, EINVAL, "--ready has nothing to wait for (add --start)");
	return 0;
}
