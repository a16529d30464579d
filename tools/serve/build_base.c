/* What a build starts from: the operator's image, a template, or a registry's image. */
#include <fcntl.h>
#include <stdio.h>
#include <strings.h>

#include "tools/serve/build_job.h"
#include "tools/serve/fingerprint.h"
#include "tools/serve/reply.h"
#include "tools/serve/shape.h"
#include "vmm/base/fd.h"
#include "vmm/base/text.h"

#define DOCKER_HUB "docker.io"

/* By Docker's rule. The pull is then given the host, so that it cannot come to another. */
static int spell_out(const char *image, struct build_job *job)
{
	int len = (int)strcspn(image, "/");
	bool has_host = image[len] && ((int)strcspn(image, ".:ABCDEFGHIJKLMNOPQRSTUVWXYZ") < len ||
				       !strncmp(image, "localhost/", (size_t)len + 1));

	snprintf(job->registry, sizeof(job->registry), "%.*s",
		 has_host ? len : (int)strlen(DOCKER_HUB), has_host ? image : DOCKER_HUB);
	return snprintf(job->reference, sizeof(job->reference), "%s%s",
			has_host ? "" : DOCKER_HUB "/", image) >= (int)sizeof(job->reference);
}

static int choose_registry(struct exchange *exchange, const char *image, struct build_job *job)
{
	const struct texts *allowed = &exchange->server->registries;
	struct err ignored;

	if (store_check_name("image", image, &ignored) || strchr(image, '+') ||
	    spell_out(image, job))
		return refuse(exchange, 400, "'%.200s' is not the name of an image", image);
	for (size_t i = 0; i < allowed->count; i++)
		if (!strcasecmp(allowed->text[i], job->registry))
			return 0;
	return refuse(
		exchange, 400,
		"this server has no image '%s', and may not pull from %s (the operator allows "
		"that with vmm serve --registry %s, or offers a stand-in with --template "
		"%s=IMAGE)",
		image, job->registry, job->registry, image);
}

static int check_credentials(struct exchange *exchange, json_t *credentials)
{
	static const struct member shape[] = {{"type", MEMBER_TEXT, true},
					      {"username", MEMBER_TEXT, true},
					      {"password", MEMBER_TEXT, true},
					      {0}};
	const char *type = text_member(credentials, "type");

	if (type && strcmp(type, "registry") != 0)
		return refuse(
			exchange, 400,
			"this server takes no credentials of type '%.40s' (give the registry's "
			"username and password)",
			type);
	return credentials ? shape_check(exchange, credentials, shape) : 0;
}

int build_base_choose(struct exchange *exchange, struct build_job *job)
{
	const char *image = text_member(job->request, "fromImage");
	const char *template = text_member(job->request, "fromTemplate");

	if (!image == !template)
		return refuse(exchange, 400, "a build needs either fromImage or fromTemplate");
	if (check_credentials(exchange, json_object_get(job->request, "fromImageRegistry")) ||
	    (template && source_find(exchange, template, &job->base)))
		return -ECANCELED;
	if (image && !source_find_offered(exchange->server, image, &job->base))
		return choose_registry(exchange, image, job);
	if (job->base.is_snapshot)
		return refuse(exchange, 400,
			      "'%.200s' is a snapshot, and a build cannot start from one",
			      image ? image : template);
	return 0;
}

void build_base_name(const struct build_job *job, char name[NAME_BYTES])
{
	snprintf(name, NAME_BYTES, SHELF_PREFIX "%s+%s", job->log.version->shelf->tenant->name,
		 fingerprint_of(job->reference, NULL).text);
}

static int write_credentials(const struct store *store, const struct build_job *job)
{
	json_t *credentials = json_object_get(job->request, "fromImageRegistry");
	SCOPED_BUF text = {0};

	if (!credentials)
		return 0;
	append_json(&text, json_pack("{s:{s:O}}", "auths", job->registry, credentials));

	SCOPED_FD file = openat(store->dir, store_path(job->folder.text, "config.json").text,
				O_WRONLY | O_CREAT | O_CLOEXEC, 0600);

	return file < 0 ? -errno : text.failed ? -ENOMEM : fd_write_all(file, text.data, text.len);
}

int build_base_pull(struct build_job *job, struct err *err)
{
	const struct store *store = &job->log.version->shelf->server->client.store;
	SCOPED_WORDS arguments = {0};
	SCOPED_WORDS env = {0};
	int rc = write_credentials(store, job);

	if (rc)
		return err_sys(err, rc, "cannot pass on the registry's credentials");
	build_base_name(job, job->base.from);
	words_add(&env, "DOCKER_CONFIG=%s/%s", store->path, job->folder.text);
	words_add(&arguments, "image");
	words_add(&arguments, "pull");
	/* A layer's digest must not be enough to get it from another key's pull. */
	words_add(&arguments, "--no-cache");
	words_add(&arguments, "%s", job->reference);
	words_add(&arguments, "%s", job->base.from);
	return build_log_run(&job->log, &arguments, &env, err);
}
