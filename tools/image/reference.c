#include "tools/image/reference.h"

#include <ctype.h>
#include <regex.h>
#include <stdio.h>
#include <strings.h>

#include "vmm/base/text.h"

#define LABEL "[a-z0-9]([a-z0-9-]*[a-z0-9])?"
#define HOST_PATTERN "^(" LABEL "(\\." LABEL ")*|\\[[0-9a-f:]+])(:[0-9]+)?$"
#define COMPONENT "[a-z0-9]+(([._]|__|-+)[a-z0-9]+)*"
#define PATH_PATTERN "^" COMPONENT "(/" COMPONENT ")*$"
#define TAG_PATTERN "^[A-Za-z0-9_][A-Za-z0-9_.-]*$"
#define DIGEST_PATTERN "^sha256:[0-9a-f]{64}$"
#define TAG_MAX_CHARS 128

static bool matches(const char *text, const char *pattern)
{
	regex_t compiled;

	if (regcomp(&compiled, pattern, REG_EXTENDED | REG_NOSUB))
		return false;

	bool found = !regexec(&compiled, text, 0, NULL, 0);

	regfree(&compiled);
	return found;
}

static bool is_word(const char *text, size_t len, const char *word)
{
	return len == strlen(word) && !strncasecmp(text, word, len);
}

static bool is_hub(const char *host, size_t len)
{
	return is_word(host, len, "docker.io") || is_word(host, len, "index.docker.io") ||
	       is_word(host, len, DOCKER_HUB);
}

/* Ends `text` at the first `mark`, and returns what followed it, or NULL. */
static char *cut_at(char *text, char mark)
{
	char *found = strchr(text, mark);

	if (found)
		*found++ = '\0';
	return found;
}

/* The first component is a host only if it cannot be the name of a user. */
static bool starts_with_host(const char *name)
{
	size_t len = strcspn(name, "/");

	return name[len] && (is_word(name, len, "localhost") ||
			     strcspn(name, ".:ABCDEFGHIJKLMNOPQRSTUVWXYZ") < len);
}

/* Returns what is wrong, or NULL. */
static const char *split(char *name, struct reference *reference)
{
	const char *digest = cut_at(name, '@');
	const char *host = DOCKER_HUB;
	char *path = name;

	if (strstr(name, "://"))
		return "it must not start with a scheme";
	if (starts_with_host(name)) {
		path = cut_at(name, '/');
		for (char *letter = name; *letter; letter++)
			*letter = (char)tolower((unsigned char)*letter);
		host = is_hub(name, strlen(name)) ? DOCKER_HUB : name;
	}

	const char *tag = cut_at(path, ':');
	bool is_official = !strcmp(host, DOCKER_HUB) && !strchr(path, '/');

	if (!matches(host, HOST_PATTERN) ||
	    text_copy(reference->registry, sizeof(reference->registry), host))
		return "its registry is not a host";
	if (snprintf(reference->repository, sizeof(reference->repository), "%s%s",
		     is_official ? "library/" : "", path) >= (int)sizeof(reference->repository))
		return "its path is too long";
	if (!matches(path, PATH_PATTERN))
		return "its path must be lower-case letters and digits, joined by . _ - or /";
	if (tag && (strlen(tag) > TAG_MAX_CHARS || !matches(tag, TAG_PATTERN)))
		return "its tag must be up to 128 letters, digits and . _ -";
	if (digest && !matches(digest, DIGEST_PATTERN))
		return "its digest must be sha256: and 64 lower-case hex digits";
	text_copy(reference->version, sizeof(reference->version),
		  digest ? digest
		  : tag  ? tag
			 : "latest");
	reference->has_digest = digest;
	return NULL;
}

int reference_parse(const char *text, struct reference *reference, struct err *err)
{
	char name[3 * REFERENCE_PART_BYTES];
	const char *fault =
		text_copy(name, sizeof(name), text) ? "it is too long" : split(name, reference);

	if (fault)
		return err_set(err, EINVAL,
			       "'%.210s' is not a valid image reference: %s (write "
			       "[HOST[:PORT]/]PATH[:TAG][@DIGEST])",
			       text, fault);
	return 0;
}

bool registry_has_key(const char *registry, const char *key)
{
	const char *scheme_end = strstr(key, "://");
	const char *host = scheme_end ? scheme_end + strlen("://") : key + strspn(key, " \t");
	size_t len = strcspn(host, "/ \t");

	return is_hub(host, len) ? !strcmp(registry, DOCKER_HUB) : is_word(host, len, registry);
}
