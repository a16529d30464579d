/* A keys file that is accepted has sound and distinct keys, and no message shows one. */
#include "tests/fuzz/fuzz.h"
#include "tools/serve/keys.h"
#include "vmm/client/text_file.h"

#define KEY "e2b_0123456789abcdef0123456789abcdef"

static void check_line(const struct key_line *lines, size_t index)
{
	const struct key_line *line = &lines[index];

	check(tenant_name_is_valid(line->name));
	check(strlen(line->key) >= 20 && !strpbrk(line->key, " \t\n#="));
	for (size_t i = 0; i < index; i++) {
		check(strcmp(lines[i].key, line->key) != 0);
		check(strcmp(lines[i].name, line->name) != 0 ||
		      !memcmp(lines[i].quota, line->quota, sizeof(line->quota)));
	}
}

void fuzz_one(struct slice input)
{
	SCOPED_BUF text = {0};
	SCOPED_BUF lines = {0};
	struct field field;
	struct err err;

	while (field_next(&input, &field))
		buf_append(&text, field.value.data, field.value.len);
	if (keys_parse("keys", text_file_decode(&text), &lines, &err)) {
		check(!strstr(err.text, KEY));
		return;
	}
	check(lines.len);
	for (size_t i = 0; i < lines.len / sizeof(struct key_line); i++)
		check_line((const struct key_line *)lines.data, i);
}

void fuzz_seeds(void)
{
	static const char *const rows[] = {
		"\xef\xbb\xbf# ours\r\n\r\n",
		"alice " KEY " operator\n",
		" Bob\t" KEY
		"1 running=2 memory=4G sandboxes=3 snapshots=4 requests=5 timeout=1h\n",
		"bob " KEY "2 running=2 # rotated",
	};
	struct buf seed = {0};

	for (size_t i = 0; i < ARRAY_LEN(rows); i++)
		IN_FIELD (&seed, 1)
			buf_append(&seed, rows[i], strlen(rows[i]));
	seed_add(&seed);
}
