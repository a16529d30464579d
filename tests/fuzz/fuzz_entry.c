/* An agent's entry or change, as the server turns it into JSON. */
#include "guest/entry.h"
#include "tests/fuzz/fuzz.h"
#include "tools/serve/file_entry.h"

static void check_printable_as_json(const json_t *value)
{
	char *text = json_dumps(value, 0);

	check(text);
	free(text);
}

void fuzz_one(struct slice input)
{
	json_auto_t *entry = file_entry_json(input);
	json_auto_t *change = file_change_json(input);

	if (change)
		check_printable_as_json(change);
	if (!entry)
		return;
	check_printable_as_json(entry);

	const char *path = json_string_value(json_object_get(entry, "path"));

	check(*path == '/' && !strstr(path, "//") && !strstr(path, "/../"));
}

void fuzz_seeds(void)
{
	struct agent_entry link = {
		.name = "link", .target = "to", .type = FILE_SYMLINK, .mode = 0777, .mtime_ns = 1};
	struct buf seed = {0};

	agent_entry_put_fields(&seed, &link);
	put_str(&seed, TAG_PATH, "/home//user/./a/../link");
	put_str(&seed, TAG_OWNER, "user");
	put_str(&seed, TAG_ATTRIBUTE, METADATA_PREFIX "key=value");
	put_str(&seed, TAG_RESOLVED, "/home/user/to");
	put_u64(&seed, TAG_RESOLVED_TYPE, FILE_REGULAR);
	put_u64(&seed, TAG_CHANGE, CHANGE_CREATE);
	put_str(&seed, TAG_CHANGED, "link");
	seed_add(&seed);
}
