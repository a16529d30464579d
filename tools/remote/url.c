#include "tools/remote/url.h"

#include "vmm/base/text.h"

#define SCHEME "s3://"

/* Cuts the last part off `url`, and returns it; NULL if only the bucket is left. */
static char *take_last_part(char *url)
{
	char *slash = strrchr(url + strlen(SCHEME), '/');

	if (!slash)
		return NULL;
	*slash = '\0';
	return slash + 1;
}

int remote_url_parse(const char *text, struct remote_url *url, struct err *err)
{
	bool is_url = !strncmp(text, SCHEME, strlen(SCHEME)) &&
		      !text_copy(url->base, sizeof(url->base), text);
	char *name = is_url ? take_last_part(url->base) : NULL;

	if (!name)
		return err_set(err, EINVAL,
			       "that is not a URL such as s3://BUCKET/snapshots/NAME%s",
			       is_url ? "" : " (vmm image pull takes images from a registry)");
	store_restore_name(name);

	int rc = store_check_name("image, snapshot or sandbox", name, err);
	char *folder = take_last_part(url->base);

	text_copy(url->name, sizeof(url->name), name);
	for (url->kind = 0; url->kind < REMOTE_KIND_COUNT; url->kind++)
		if (folder && !strcmp(folder, remote_kind_folder(url->kind)))
			return rc;
	if (folder)
		folder[-1] = '/';
	return rc;
}

struct store_path remote_key(enum remote_kind kind, const char *name)
{
	return store_path(remote_kind_folder(kind), name);
}

bool remote_key_is_nested(const char *key)
{
	return strchr(key, '/') != strrchr(key, '/');
}
