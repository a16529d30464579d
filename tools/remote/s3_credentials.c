#include "tools/remote/s3_credentials.h"

#include <ctype.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "tools/remote/s3_place.h"
#include "vmm/base/fd.h"
#include "vmm/base/text.h"

#define MAX_FILE_BYTES MIB
#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define REMEDY "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"

static bool fits_a_header(const char *text)
{
	while (isgraph((unsigned char)*text))
		text++;
	return !*text;
}

static int check_key(const struct s3_key *key, const char *source, struct err *err)
{
	if (!key->id[0] || !key->secret[0])
		return err_set(err, EACCES, "there is no %s in %s (" REMEDY ")",
			       key->id[0] ? "secret access key" : "access key ID", source);
	if (!fits_a_header(key->id) || !fits_a_header(key->token))
		return err_set(
			err, EACCES,
			"the access key ID or session token in %s holds a space or a control "
			"character (copy it again)",
			source);
	return 0;
}

static char *trim(char *text)
{
	size_t len = strlen(text);

	while (len && isspace((unsigned char)text[len - 1]))
		text[--len] = '\0';
	return text + strspn(text, " \t");
}

static int take_setting(char *line, struct s3_key *key)
{
	const char *name = trim(strsep(&line, "=")), *value = line ? trim(line) : "";

	if (!strcasecmp(name, "aws_access_key_id"))
		return text_copy(key->id, sizeof(key->id), value);
	if (!strcasecmp(name, "aws_secret_access_key"))
		return text_copy(key->secret, sizeof(key->secret), value);
	if (!strcasecmp(name, "aws_session_token"))
		return text_copy(key->token, sizeof(key->token), value);
	return 0;
}

static int parse_file(char *text, const char *profile, struct s3_key *key)
{
	bool is_wanted = false;
	int rc = 0;

	if (!strncmp(text, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)))
		text += strlen(BYTE_ORDER_MARK);
	while (text && !rc) {
		char *line = trim(strsep(&text, "\r\n"));

		if (*line == '[') {
			line[strcspn(line, "]")] = '\0';
			is_wanted = !strcmp(trim(line + 1), profile);
		} else if (is_wanted) {
			rc = take_setting(line, key);
		}
	}
	return rc;
}

static int read_file(struct s3_credentials *credentials, struct err *err)
{
	SCOPED_BUF text = {0};
	struct s3_key key = {0};
	char source[400];
	int rc = file_read(AT_FDCWD, credentials->path, &text, MAX_FILE_BYTES);

	buf_append(&text, "", 1);
	if (rc || text.failed)
		return err_set(
			err, EACCES,
			"there are no credentials for the bucket: cannot read %s: %s (" REMEDY ")",
			credentials->path, strerror(rc ? -rc : ENOMEM));
	snprintf(source, sizeof(source), "the profile '%s' of %.200s", credentials->profile,
		 credentials->path);
	if (parse_file((char *)text.data, credentials->profile, &key))
		return err_set(err, EACCES, "a value in %s is too long (copy it again)", source);
	if (!(rc = check_key(&key, source, err)))
		credentials->key = key;
	return rc;
}

static int find_file(struct s3_credentials *credentials, struct err *err)
{
	char path[PATH_MAX / 2];
	int rc =
		s3_variable("AWS_PROFILE", credentials->profile, sizeof(credentials->profile), err);

	if (!rc)
		text_copy(credentials->profile, sizeof(credentials->profile), "default");
	if (rc < 0 ||
	    (rc = s3_variable("AWS_SHARED_CREDENTIALS_FILE", path, sizeof(path), err)) < 0)
		return rc;
	if (!rc)
		text_copy(path, sizeof(path), "~/.aws/credentials");

	const char *home = strncmp(path, "~/", 2) ? NULL : getenv("HOME");

	snprintf(credentials->path, sizeof(credentials->path), "%s%s", home ?: "", path + !!home);
	return 0;
}

int s3_credentials_init(struct s3_credentials *credentials, struct err *err)
{
	struct s3_key *key = &credentials->key;

	*credentials = (struct s3_credentials){.lock = PTHREAD_MUTEX_INITIALIZER};
	if (s3_variable("AWS_ACCESS_KEY_ID", key->id, sizeof(key->id), err) < 0 ||
	    s3_variable("AWS_SECRET_ACCESS_KEY", key->secret, sizeof(key->secret), err) < 0 ||
	    s3_variable("AWS_SESSION_TOKEN", key->token, sizeof(key->token), err) < 0)
		return -EACCES;
	if (key->id[0] || key->secret[0])
		return check_key(key, "the environment", err);
	return find_file(credentials, err) ?: read_file(credentials, err);
}

static bool is_unchanged(const struct stat *a, const struct stat *b)
{
	return a->st_ino == b->st_ino && a->st_size == b->st_size &&
	       a->st_ctim.tv_sec == b->st_ctim.tv_sec && a->st_ctim.tv_nsec == b->st_ctim.tv_nsec;
}

void s3_credentials_get(struct s3_credentials *credentials, struct s3_key *key)
{
	struct stat file;
	struct err err;

	pthread_mutex_lock(&credentials->lock);
	if (credentials->path[0] && !stat(credentials->path, &file) &&
	    !is_unchanged(&file, &credentials->file) && !read_file(credentials, &err))
		credentials->file = file;
	*key = credentials->key;
	pthread_mutex_unlock(&credentials->lock);
}
