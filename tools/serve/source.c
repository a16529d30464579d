#include "tools/serve/source.h"

#include "vmm/base/text.h"

/* What the SDKs ask for unless told, and the images that then stand in. */
static const char *const stand_ins[] = {"base=python", "code-interpreter-v1=interpreter", NULL};

int sources_load(struct server *server, struct err *err)
{
	for (size_t i = 0; i < server->templates.count; i++)
		if (!strchr(server->templates.text[i], '='))
			return err_set(err, EINVAL, "--template needs ALIAS=FROM, not '%s'",
				       server->templates.text[i]);
	return 0;
}

static const char *translate(const char *const *aliases, const char *name)
{
	size_t len = strlen(name);

	for (; aliases && *aliases; aliases++)
		if (!strncmp(*aliases, name, len) && (*aliases)[len] == '=')
			return *aliases + len + 1;
	return NULL;
}

static bool take(struct store *store, const char *folder, const char *from, struct source *source)
{
	SCOPED_MANIFEST manifest = {0};
	struct err ignored;

	if (!from || store_check_name("image", from, &ignored) ||
	    store_load(store, store_path(folder, from).text, &manifest, &ignored))
		return false;
	text_copy(source->from, sizeof(source->from), from);
	source->is_snapshot = manifest.cpus;
	source->cpus = manifest.cpus;
	source->memory = manifest_bytes(&manifest, SPACE_MEMORY);
	return true;
}

int source_find(struct exchange *exchange, const char *name, struct source *source)
{
	struct store *store = &exchange->server->client.store;
	const char *offered = translate(exchange->server->templates.text, name);

	*source = (struct source){0};
	text_copy(source->template_id, sizeof(source->template_id), name);
	if (offered ? take(store, "images", offered, source) ||
			      take(store, "snapshots", offered, source)
		    : take(store, "images", name, source) ||
			      take(store, "images", translate(stand_ins, name), source))
		return 0;
	return refuse(exchange, 404,
		      "template '%.200s' was not found (the operator adds one with vmm image, or "
		      "vmm serve --template)",
		      name);
}
