#include "tools/serve/keys.h"

#include <ctype.h>
#include <fcntl.h>
#include <stdio.h>
#include <strings.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tools/serve/records.h"
#include "vmm/base/fd.h"
#include "vmm/base/text.h"
#include "vmm/client/text_file.h"

#define MAX_FILE_BYTES (1 * MIB)
#define MAX_LINE_BYTES 1024
/* Each request is compared with them all. */
#define MAX_KEYS 1000
#define KEY_PREFIX "e2b_"
#define KEY_DIGITS 40
#define MIN_KEY_CHARS 20
#define SPACES " \t"
#define OPERATOR "operator"

static const struct {
	const char *name;
	int (*parse)(const char *text, uint64_t *value);
	uint64_t fallback;
} quotas[QUOTA_COUNT] = {
	[QUOTA_RUNNING] = {"running", parse_count, 100},
	[QUOTA_MEMORY] = {"memory", parse_size, UINT64_MAX},
	[QUOTA_SANDBOXES] = {"sandboxes", parse_count, 1000},
	[QUOTA_SNAPSHOTS] = {"snapshots", parse_count, 1000},
	[QUOTA_REQUESTS] = {"requests", parse_count, 1024},
	[QUOTA_TIMEOUT] = {"timeout", parse_duration, 24ULL * 3600 * 1000},
};

bool tenant_name_is_valid(const char *name)
{
	size_t len = strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789-");

	return len && len < TENANT_NAME_BYTES && !name[len] && name[0] != '-';
}

static int bad_name(struct err *err)
{
	return err_set(err, EINVAL, "a key's name has up to %d of a-z, 0-9 and -",
		       TENANT_NAME_BYTES - 1);
}

static int parse_setting(char *word, struct key_line *line, struct err *err)
{
	char *value = strchr(word, '=');

	if (!strcasecmp(word, OPERATOR)) {
		line->is_operator = true;
		return 0;
	}
	if (value)
		*value++ = '\0';
	for (int quota = 0; value && quota < QUOTA_COUNT; quota++)
		if (!strcasecmp(word, quotas[quota].name))
			return quotas[quota].parse(value, &line->quota[quota])
				       ? err_set(err, EINVAL, "%s has a bad value", word)
				       : 0;
	return err_set(err, EINVAL,
		       "after the key may come running=N, memory=SIZE, sandboxes=N, snapshots=N, "
		       "requests=N, timeout=TIME and " OPERATOR);
}

/* Returns 1 for a line with a key. */
static int parse_line(struct slice text, struct key_line *line, struct err *err)
{
	char words[MAX_LINE_BYTES], *rest, *word;
	const uint8_t *comment = text.len ? memchr(text.data, '#', text.len) : NULL;
	int rc = 0;

	text.len = comment ? (size_t)(comment - text.data) : text.len;
	if (text.len >= sizeof(words) || (text.len && memchr(text.data, '\0', text.len)))
		return err_set(err, EINVAL, "it is too long, or not text");
	snprintf(words, sizeof(words), "%.*s", (int)text.len, (const char *)text.data);
	if (!(word = strtok_r(words, SPACES, &rest)))
		return 0;
	for (char *letter = word; *letter; letter++)
		*letter = (char)tolower((unsigned char)*letter);
	if (!tenant_name_is_valid(word))
		return bad_name(err);
	text_copy(line->name, sizeof(line->name), word);
	word = strtok_r(NULL, SPACES, &rest);
	if (!word || strlen(word) < MIN_KEY_CHARS || strchr(word, '=') ||
	    text_copy(line->key, sizeof(line->key), word))
		return err_set(err, EINVAL,
			       "it must be a name and a key of %d to %d characters, without =",
			       MIN_KEY_CHARS, KEY_BYTES - 1);
	for (int quota = 0; quota < QUOTA_COUNT; quota++)
		line->quota[quota] = quotas[quota].fallback;
	while (!rc && (word = strtok_r(NULL, SPACES, &rest)))
		rc = parse_setting(word, line, err);
	return rc ? rc : 1;
}

/* A later key of one name shares the first one's settings, so that keys can be rotated. */
static int reconcile(const struct buf *lines, struct key_line *line, struct err *err)
{
	const struct key_line *earlier = (const struct key_line *)lines->data;

	for (size_t i = lines->len / sizeof(*line); i--;) {
		if (!strcmp(earlier[i].key, line->key))
			return err_set(err, EINVAL, "its key is that of '%s' too", earlier[i].name);
		if (strcmp(earlier[i].name, line->name) != 0)
			continue;
		for (int quota = 0; quota < QUOTA_COUNT; quota++) {
			if (line->quota[quota] != quotas[quota].fallback &&
			    line->quota[quota] != earlier[i].quota[quota])
				return err_set(err, EINVAL, "give %s on the first line of '%s'",
					       quotas[quota].name, line->name);
			line->quota[quota] = earlier[i].quota[quota];
		}
		line->is_operator |= earlier[i].is_operator;
	}
	return 0;
}

int keys_parse(const char *path, struct slice text, struct buf *lines, struct err *err)
{
	struct slice row;

	for (size_t number = 1; text_next_line(&text, &row); number++) {
		struct key_line line = {0};
		int rc = parse_line(row, &line, err);

		if (rc > 0 && lines->len == MAX_KEYS * sizeof(line))
			rc = err_set(err, E2BIG, "there may be at most %d keys", MAX_KEYS);
		if (rc > 0 && !(rc = reconcile(lines, &line, err)))
			buf_append(lines, &line, sizeof(line));
		if (rc)
			return err_wrap(err, rc, "%s, line %zu", path, number);
	}
	if (lines->failed)
		return err_sys(err, ENOMEM, "cannot read %s", path);
	return lines->len ? 0
			  : err_set(err, EINVAL, "%s has no key (run: vmm serve --add-key NAME)",
				    path);
}

int keys_read(const char *path, struct buf *lines, struct err *err)
{
	SCOPED_FD file = open(path, O_RDONLY | O_CLOEXEC);
	SCOPED_BUF text = {0};
	int rc = file < 0 || flock(file, LOCK_SH) ? -errno
						  : fd_read_to_end(file, &text, MAX_FILE_BYTES);

	if (rc)
		return err_sys(err, rc, "cannot read the keys in %s", path);
	return keys_parse(path, text_file_decode(&text), lines, err);
}

int keys_add(const char *path, const char *name, bool only_if_empty, char key[KEY_BYTES],
	     struct err *err)
{
	if (!tenant_name_is_valid(name))
		return bad_name(err);

	SCOPED_FD file = open(path, O_RDWR | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
	SCOPED_BUF text = {0};
	int rc = file < 0 || flock(file, LOCK_EX) ? -errno
						  : fd_read_to_end(file, &text, MAX_FILE_BYTES);

	if (!rc && text.len && only_if_empty)
		return 0;
	if (!rc && text.len && memchr(text.data, '\0', text.len))
		return err_set(err, EINVAL, "cannot add to %s (save it as UTF-8)", path);

	bool is_open_line = text.len && text.data[text.len - 1] != '\n';

	text_copy(key, KEY_BYTES, KEY_PREFIX);
	random_hex(key + strlen(KEY_PREFIX), KEY_DIGITS);
	text.len = 0;
	buf_printf(&text, "%s%s %s%s\n", is_open_line ? "\n" : "", name, key,
		   only_if_empty ? " " OPERATOR : "");
	if (!rc && !(rc = text.failed ? -ENOMEM : fd_write_all(file, text.data, text.len)))
		rc = fsync(file) ? -errno : 0;
	return rc ? err_sys(err, rc, "cannot add a key to %s", path) : 0;
}
