#include "tools/image/credentials.h"

#include <fcntl.h>
#include <jansson.h>
#include <openssl/evp.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tools/image/reference.h"
#include "vmm/base/fd.h"
#include "vmm/client/install.h"
#include "vmm/client/text_file.h"

#define MAX_BYTES (4 * MIB)
#define BASE64_DIGITS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/="
/* The name under which Docker keeps the hub's credentials. */
#define HUB_KEY "https://index.docker.io/v1/"
/* The words of the helpers' protocol. */
#define HELPER_HAS_NONE "credentials not found"
#define HELPER_TOKEN_USER "<token>"

/* Docker reads member names in any letter case. */
static json_t *member(json_t *object, const char *name)
{
	const char *key;
	json_t *value;

	json_object_foreach (object, key, value) {
		if (!strcasecmp(key, name))
			return value;
	}
	return NULL;
}

static const char *text_of(json_t *value)
{
	return json_is_string(value) ? json_string_value(value) : "";
}

static json_t *entry_for(json_t *object, const char *registry)
{
	json_t *value = json_object_get(object, registry);
	const char *key;

	if (value)
		return value;
	json_object_foreach (object, key, value) {
		if (registry_has_key(registry, key))
			return value;
	}
	return NULL;
}

static void set_trimmed(struct buf *to, json_t *value)
{
	struct slice text = text_trim(slice_of_str(text_of(value)));

	buf_printf(to, "%.*s", (int)text.len, (const char *)text.data);
}

static void set_password(struct credentials *credentials, const char *user, const char *password)
{
	SCOPED_BUF pair = {0};

	buf_printf(&pair, "%s:%s", user, password);

	uint8_t *encoded = buf_reserve(&credentials->basic, 2 * pair.len + 4);

	if (encoded && *user)
		credentials->basic.len = (size_t)EVP_EncodeBlock(encoded, pair.data, (int)pair.len);
}

static int read_entry(json_t *entry, struct credentials *credentials, struct err *err)
{
	struct buf *basic = &credentials->basic;

	set_trimmed(&credentials->identity_token, member(entry, "identitytoken"));
	set_trimmed(basic, member(entry, "auth"));
	if (!basic->len)
		set_password(credentials, text_of(member(entry, "username")),
			     text_of(member(entry, "password")));
	if (basic->len && strspn((const char *)basic->data, BASE64_DIGITS) != basic->len)
		return err_set(err, EINVAL, "its \"auth\" is not USER:PASSWORD in base64");
	return 0;
}

/* Returns the exit status of `program get`, which reads `question` and prints `answer`. */
static int run_helper(char *program, const char *question, struct buf *answer)
{
	char *argv[] = {program, "get", NULL};
	int input[2] = {-1, -1}, output[2] = {-1, -1};
	posix_spawn_file_actions_t files;
	int status = 0, rc = pipe2(input, O_CLOEXEC) || pipe2(output, O_CLOEXEC) ? -errno : 0;
	pid_t helper = 0;

	if (!rc) /* it is far shorter than a pipe */
		rc = fd_write_all(input[1], question, strlen(question));
	posix_spawn_file_actions_init(&files);
	if (!rc && !(rc = -posix_spawn_file_actions_adddup2(&files, input[0], STDIN_FILENO)) &&
	    !(rc = -posix_spawn_file_actions_adddup2(&files, output[1], STDOUT_FILENO)))
		rc = -posix_spawnp(&helper, program, &files, NULL, argv, environ);
	posix_spawn_file_actions_destroy(&files);
	fd_close(&input[0]);
	fd_close(&input[1]);
	fd_close(&output[1]);
	if (!rc)
		rc = fd_read_to_end(output[0], answer, MAX_BYTES);
	fd_close(&output[0]);
	if (helper > 0)
		waitpid(helper, &status, 0);
	return rc ? rc : status;
}

/* Returns 1 if the helper has credentials, and 0 if it has none. */
static int ask_helper(const char *name, const char *registry, struct credentials *credentials,
		      struct err *err)
{
	SCOPED_BUF answer = {0};
	char program[128];

	if (strchr(name, '/') || snprintf(program, sizeof(program), "docker-credential-%s", name) >=
					 (int)sizeof(program))
		return err_set(err, EINVAL, "'%.100s' is not the name of a credential helper",
			       name);

	int rc = run_helper(program, strcmp(registry, DOCKER_HUB) ? registry : HUB_KEY, &answer);
	struct slice text = text_trim(buf_slice(&answer));

	if (rc < 0)
		return err_sys(err, rc, "cannot run %s", program);
	if (rc && text.len && memmem(text.data, text.len, HELPER_HAS_NONE, strlen(HELPER_HAS_NONE)))
		return 0;

	json_auto_t *reply = json_loadb((const char *)text.data, text.len, 0, NULL);
	const char *user = text_of(member(reply, "Username"));

	if (rc && !reply && text.len)
		return err_set(err, EACCES, "%s failed: %.*s", program, (int)min_u64(text.len, 150),
			       (const char *)text.data);
	if (rc || !json_is_object(reply))
		return err_set(err, EACCES, "%s gave no answer", program);
	if (strcmp(user, HELPER_TOKEN_USER) != 0)
		set_password(credentials, user, text_of(member(reply, "Secret")));
	else
		set_trimmed(&credentials->identity_token, member(reply, "Secret"));
	return *user != '\0';
}

static int read_config(struct slice text, const char *registry, struct credentials *credentials,
		       struct err *err)
{
	json_error_t fault;
	json_auto_t *config = json_loadb((const char *)text.data, text.len, 0, &fault);

	/* Jansson's own message quotes the text, which may be a secret. */
	if (!config)
		return err_set(err, EINVAL, "line %d is not valid JSON", fault.line);

	json_t *own_helper = entry_for(member(config, "credHelpers"), registry);
	const char *helper = text_of(own_helper ? own_helper : member(config, "credsStore"));
	int rc = *helper ? ask_helper(helper, registry, credentials, err) : 0;

	if (rc)
		return rc < 0 ? rc : 0;
	return read_entry(entry_for(member(config, "auths"), registry), credentials, err);
}

int credentials_find(const char *registry, struct credentials *credentials, struct err *err)
{
	const char *folder = getenv("DOCKER_CONFIG"), *home = getenv("HOME");
	struct file_path path = {""};
	SCOPED_BUF bytes = {0};

	if (folder && *folder)
		snprintf(path.text, sizeof(path.text), "%s/config.json", folder);
	else if (home && *home)
		snprintf(path.text, sizeof(path.text), "%s/.docker/config.json", home);

	int rc = file_read(AT_FDCWD, path.text, &bytes, MAX_BYTES);

	if (rc)
		return rc == -ENOENT ? 0 : err_sys(err, rc, "cannot read %.200s", path.text);

	struct slice text = text_file_decode(&bytes);

	if (text_trim(text).len && (rc = read_config(text, registry, credentials, err))) {
		credentials_free(credentials);
		return err_wrap(err, rc, "cannot use %.200s", path.text);
	}
	return 0;
}

void credentials_free(struct credentials *credentials)
{
	buf_free(&credentials->basic);
	buf_free(&credentials->identity_token);
}
