#include "tools/serve/build_job.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tools/serve/egress.h"
#include "tools/serve/fleet/shelves.h"
#include "tools/serve/recipe.h"
#include "tools/serve/shape.h"
#include "tools/serve/uploads.h"

#define JOBS SERVE_FOLDER "/building"

static int remove_folder(void *store, const char *name)
{
	folder_remove(store, store_path(JOBS, name).text);
	return 0;
}

int build_jobs_load(struct server *server, struct err *err)
{
	struct store *store = &server->client.store;

	if (mkdirat(store->dir, JOBS, 0700) && errno != EEXIST)
		return err_sys(err, errno, "cannot create %s/" JOBS, store->path);
	store_each(store, JOBS, remove_folder, store);
	return uploads_load(server, err);
}

static void free_resources(struct build_job *job)
{
	if (job->folder.text[0])
		folder_remove(&job->log.version->shelf->server->client.store, job->folder.text);
	job->folder.text[0] = '\0';
	capacity_release(&job->room);
	source_release(&job->base);
}

void build_job_free(struct build_job *job)
{
	free_resources(job);
	if (job->log.version)
		version_release(job->log.version);
	json_decref(job->request);
	free(job);
}

/* Sets *disk, unless vmm is to choose. */
static int add_machine(struct build_job *job, const struct manifest *base,
		       struct word_list *arguments, uint64_t *disk)
{
	struct version *version = job->log.version;
	const struct server *server = version->shelf->server;
	SCOPED_LOCK(&version->shelf->lock);

	words_add(arguments, "--cpus=%" PRIu64, count_member(version->record, "cpus", 0));
	words_add(arguments, "--mem=%" PRIu64, count_member(version->record, "memory", 0));
	*disk = count_member(version->record, "disk", 0);
	if (*disk) {
		*disk = max_u64(*disk, manifest_bytes(base, SPACE_DISK));
		words_add(arguments, "--disk=%" PRIu64, *disk);
	}
	words_add_texts(arguments, &server->limits);
	words_add_texts(arguments, &server->waivers);
	egress_build_words(server, arguments);
	/* Left to itself, vmm makes each generation's disk larger than the last. */
	return max_u64(*disk, manifest_bytes(base, SPACE_DISK)) > server->max_disk ? -EFBIG : 0;
}

static int run_steps(struct build_job *job, uint64_t *disk, struct err *err)
{
	const struct version *version = job->log.version;
	struct store *store = &version->shelf->server->client.store;
	SCOPED_MANIFEST base = {0};
	SCOPED_WORDS arguments = {0};
	SCOPED_BUF folder = {0};

	if (store_load(store, store_path("images", job->base.from).text, &base, err))
		return err_set(err, ENOENT, "its base image has gone, or is damaged");
	words_add(&arguments, "image");
	words_add(&arguments, "build");
	words_add(&arguments, "%s", version->stored);
	words_add(&arguments, "--from=%s", job->base.from);
	words_add(&arguments, "--cache-scope=" SHELF_PREFIX "%s", version->shelf->tenant->name);
	if (flag_member(job->request, "force"))
		words_add(&arguments, "--no-cache");
	if (add_machine(job, &base, &arguments, disk))
		return err_set(err, EFBIG,
			       "its base image is larger than this server's --max-disk");
	buf_printf(&folder, "%s/%s", store->path, job->folder.text);
	if (folder.failed)
		return err_sys(err, ENOMEM, "cannot build it");

	struct recipe recipe = {job->request, buf_slice(&base.config), (const char *)folder.data};
	int rc = recipe_words(&recipe, &arguments, err);

	return rc ? rc : build_log_run(&job->log, &arguments, NULL, err);
}

/* The SDKs find the line that added a step by its number, or by "base" or "finalize". */
static json_t *make_reason(const struct version *version, const char *message, bool has_base)
{
	const char *name = strstr(message, version->stored);
	const char *rest = name ? name + strlen(version->stored) : "";

	if (!strncmp(rest, ": ", 2))
		message = rest + 2;

	unsigned long step = *message == '[' ? strtoul(message + 1, NULL, 10) : 0;

	return json_pack("{s:o, s:o*}", "message", json_text(slice_of_str(message)), "step",
			 step                           ? json_sprintf("%lu", step)
			 : !has_base || *message == '[' ? json_string("base")
			 : name                         ? json_string("finalize")
							: NULL);
}

static int publish(struct version *version, void *changes, struct err *err)
{
	int rc = version_publish(version, NULL, json_copy(changes), err);

	/* They were kept for their cached steps. */
	EACH_VERSION (other, version->shelf)
		if (!rc && other->state == VERSION_FAILED &&
		    other->created_ns < version->created_ns &&
		    version_is_of(other, version->template_id))
			version_remove(other);
	return rc;
}

static int mark_failed(struct version *version, void *reason, struct err *err)
{
	json_t *record = json_copy(version->record);

	if (!record)
		return err_sys(err, ENOMEM, "cannot save the template");
	json_object_set(record, "reason", reason);
	json_object_set_new(record, "finishedNs", json_count(clock_ns(CLOCK_REALTIME)));
	json_decref(version->record);
	version->record = record;
	version->state = VERSION_FAILED;
	return version_save(version, VERSION_FAILED, NULL, err);
}

static void fail(struct build_job *job, json_t *reason)
{
	const char *message = text_member(reason, "message");
	struct err ignored; /* a record that still says "building" reads as a failure too */

	build_log_add(&job->log, "error", slice_of_str(message ? message : "the build failed"));
	ignore_failure(version_conclude(job->log.version, mark_failed, reason, &ignored));
	json_decref(reason);
}

static void *run(void *context)
{
	struct build_job *job = context;
	struct version *version = job->log.version;
	uint64_t disk = 0;
	struct err err;
	int rc = job->reference[0] ? build_base_pull(job, &err) : 0;
	bool has_base = !rc;

	if (!rc)
		rc = run_steps(job, &disk, &err);

	json_auto_t *changes = json_pack("{s:o}", "disk", json_count(disk));

	if (!rc)
		rc = version_push(version, changes, &err);
	/* First, so that whoever hears of the end finds its room free. */
	free_resources(job);
	if (rc || version_conclude(version, publish, changes, &err))
		fail(job, make_reason(version, err.text, has_base));
	build_job_free(job);
	return NULL;
}

int build_job_gather(struct build_job *job, struct err *err)
{
	const struct shelf *shelf = job->log.version->shelf;
	json_t *steps = json_object_get(job->request, "steps");
	struct store_path folder = store_path(JOBS, job->log.version->id);

	if (mkdirat(shelf->server->client.store.dir, folder.text, 0700))
		return errno == EEXIST ? err_set(err, EBUSY, "this build has been started already")
				       : err_sys(err, errno, "cannot make a folder for the build");
	job->folder = folder;
	for (size_t i = 0; i < json_array_size(steps); i++) {
		const char *hash = recipe_upload(json_array_get(steps, i));
		int rc = hash ? upload_link(shelf->server, shelf->tenant, hash,
					    store_path(folder.text, hash).text)
			      : 0;

		if (rc == -ENOENT)
			return err_set(err, EINVAL, "the files of step %zu have not been uploaded",
				       i + 1);
		if (rc && rc != -EEXIST)
			return err_sys(err, rc, "cannot use the files of step %zu", i + 1);
	}
	return 0;
}

int build_job_start(struct build_job *job, struct err *err)
{
	struct version *version = job->log.version;
	uint64_t seconds = min_u64(version->shelf->server->build_seconds, UINT32_MAX);

	job->log.deadline = monotonic_ns() + seconds * NS_PER_S;
	build_log_open(&job->log);

	int rc = thread_start(run, job);

	if (!rc)
		return 0;
	version_abandon(version);
	return err_sys(err, rc, "cannot start the build");
}
