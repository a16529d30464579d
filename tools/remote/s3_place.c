#include "tools/remote/s3_place.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

#include "vmm/base/text.h"

#define SCHEME "s3://"
#define WORD "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_"
#define HOST_LABEL "abcdefghijklmnopqrstuvwxyz0123456789-"
#define HIDDEN_SLASH '!' /* in no name of ours */

static bool has_only(const char *text, const char *allowed)
{
	return !text[strspn(text, allowed)];
}

int s3_variable(const char *name, char *value, size_t capacity, struct err *err)
{
	const char *text = getenv(name) ?: "";
	size_t len;

	while (isspace((unsigned char)*text))
		text++;
	for (len = strlen(text); len && isspace((unsigned char)text[len - 1]);)
		len--;
	if (len >= capacity)
		return err_set(err, EINVAL, "%s is longer than %zu bytes", name, capacity - 1);
	snprintf(value, capacity, "%.*s", (int)len, text);
	return (int)len;
}

/* Whether the path's first part is empty, "." or "..". */
static bool starts_oddly(const char *path)
{
	size_t dots = strspn(path, ".");

	return dots <= 2 && (!path[dots] || path[dots] == '/');
}

static int parse_url(struct s3_place *place, const char *url, struct err *err)
{
	if (strncmp(url, SCHEME, strlen(SCHEME)) != 0)
		return err_set(err, EINVAL, "'%.200s' is not a bucket (use s3://BUCKET/PREFIX)",
			       url);

	const char *name = url + strlen(SCHEME), *path = name + strcspn(name, "/");
	size_t name_len = (size_t)(path - name), len = strlen(path);

	if (!isalnum((unsigned char)*name) || strspn(name, WORD ".") != name_len ||
	    name_len >= sizeof(place->name))
		return err_set(err, EINVAL,
			       "'%.200s' has no valid bucket name (use up to 63 letters, digits, "
			       "dots and hyphens)",
			       url);
	while (len && path[len - 1] == '/')
		len--;
	if (len >= sizeof(place->prefix))
		return err_set(err, EINVAL, "the prefix of '%.200s' is longer than %zu bytes", url,
			       sizeof(place->prefix) - 2);
	for (size_t i = 0; i < len; i++)
		if (iscntrl((unsigned char)path[i]) ||
		    (path[i] == '/' && starts_oddly(path + i + 1)))
			return err_set(
				err, EINVAL,
				"'%.200s' has no valid prefix (leave out '//', '.', '..' and "
				"control characters)",
				url);
	snprintf(place->name, sizeof(place->name), "%.*s", (int)name_len, name);
	snprintf(place->url, sizeof(place->url), SCHEME "%.*s", (int)(name_len + len), name);
	if (len)
		snprintf(place->prefix, sizeof(place->prefix), "%.*s/", (int)len - 1, path + 1);
	return 0;
}

static int find_region(struct s3_place *place, struct err *err)
{
	int rc = s3_variable("AWS_REGION", place->region, sizeof(place->region), err)
			 ?: s3_variable("AWS_DEFAULT_REGION", place->region, sizeof(place->region),
					err);

	if (rc <= 0)
		return rc ?: text_copy(place->region, sizeof(place->region), "us-east-1");
	if (!has_only(place->region, WORD))
		return err_set(err, EINVAL,
			       "'%s' is not a region (set AWS_REGION, as in eu-west-1)",
			       place->region);
	return 0;
}

static void use_amazon(struct s3_place *place)
{
	const char *domain =
		strncmp(place->region, "cn-", 3) ? "amazonaws.com" : "amazonaws.com.cn";

	/* Amazon's certificate covers only one label. */
	place->is_path_style = !has_only(place->name, HOST_LABEL);
	if (place->is_path_style)
		snprintf(place->base, sizeof(place->base), "https://s3.%s.%s/%s", place->region,
			 domain, place->name);
	else
		snprintf(place->base, sizeof(place->base), "https://%s.s3.%s.%s", place->name,
			 place->region, domain);
}

static int find_endpoint(struct s3_place *place, struct err *err)
{
	char endpoint[512];
	const char *variable = "AWS_ENDPOINT_URL_S3";
	int len = s3_variable(variable, endpoint, sizeof(endpoint), err);

	if (!len) {
		variable = "AWS_ENDPOINT_URL";
		len = s3_variable(variable, endpoint, sizeof(endpoint), err);
	}
	if (len < 0)
		return len;
	if (!len) {
		use_amazon(place);
		return origin_of(place->base, &place->origin, err);
	}
	/* It is not shown, since it might hold a password. */
	if (strpbrk(endpoint, "?#@ ") || origin_of(endpoint, &place->origin, err))
		return err_set(err, EINVAL,
			       "%s is not valid (use https://HOST or http://HOST:PORT)", variable);
	while (endpoint[len - 1] == '/')
		endpoint[--len] = '\0';
	place->is_path_style = true;
	snprintf(place->base, sizeof(place->base), "%s/%s", endpoint, place->name);
	return 0;
}

int s3_place_find(struct s3_place *place, const char *url, struct err *err)
{
	*place = (struct s3_place){0};
	return parse_url(place, url, err) ?: find_region(place, err) ?: find_endpoint(place, err);
}

/* As Signature Version 4 spells it, because libcurl signs the URL as it is given. */
static void encode(struct buf *url, const char *text, bool keeps_slashes)
{
	for (; *text; text++) {
		if (strchr(WORD ".~", *text) || (keeps_slashes && *text == '/'))
			buf_printf(url, "%c", *text);
		else
			buf_printf(url, "%%%02X", (unsigned char)*text);
	}
}

/* Whether a slash at `at` is stored as HIDDEN_SLASH. Some stores tidy a/../b into another key. */
static bool hides_slash(const char *key, size_t at)
{
	return starts_oddly(key + at + 1);
}

static void add_key(const struct s3_place *place, const char *key, bool is_whole, bool is_path,
		    struct buf *url)
{
	encode(url, place->prefix, is_path);
	for (size_t i = 0; key[i]; i++) {
		bool is_hidden = key[i] == '/' && (is_whole || key[i + 1]) && hides_slash(key, i);

		encode(url, (char[]){(char)(is_hidden ? HIDDEN_SLASH : key[i]), '\0'}, is_path);
	}
}

void s3_object_url(const struct s3_place *place, const char *key, struct buf *url)
{
	buf_printf(url, "%s/", place->base);
	add_key(place, key, true, true, url);
}

/* The parameters are in the order of their names, for the signature. */
void s3_listing_url(const struct s3_place *place, const char *prefix, const char *after,
		    const char *token, struct buf *url)
{
	buf_printf(url, "%s%s?", place->base, place->is_path_style ? "" : "/");
	if (token) {
		buf_printf(url, "continuation-token=");
		encode(url, token, false);
		buf_printf(url, "&");
	}
	buf_printf(url, "list-type=2&max-keys=1000&prefix=");
	add_key(place, prefix, false, false, url);
	if (after && !token) {
		buf_printf(url, "&start-after=");
		add_key(place, after, true, false, url);
	}
}

bool s3_key_of(const struct s3_place *place, const char *stored, char key[S3_KEY_BYTES + 1])
{
	size_t skipped = strlen(place->prefix);

	if (strncmp(stored, place->prefix, skipped) != 0 ||
	    text_copy(key, S3_KEY_BYTES + 1, stored + skipped))
		return false;
	for (size_t i = strlen(key); i--;)
		if (key[i] == HIDDEN_SLASH && hides_slash(key, i))
			key[i] = '/';
	return true;
}
