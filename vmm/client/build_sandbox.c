#include "vmm/client/build_sandbox.h"

#include "snapshot/compact.h"
#include "snapshot/flush.h"
#include "vmm/base/deadline.h"
#include "vmm/base/fd.h"
#include "vmm/base/text.h"
#include "vmm/client/call.h"
#include "vmm/client/checkpoint.h"
#include "vmm/client/net_launch.h"

/* All of the guest's memory may have to be written out. */
#define QUIESCE_MS (10 * 60 * 1000ULL)

int build_sandbox_init(struct build_sandbox *builder, struct client *client,
		       const struct sandbox_options *options, struct err *err)
{
	struct sandbox_options cold = *options;

	cold.is_cold = true;
	*builder = (struct build_sandbox){.client = client, .options = options};
	return template_choose(&builder->base, client, &cold, err);
}

static void stop(struct build_sandbox *builder)
{
	struct err ignored; /* it ends with this process anyway */

	if (builder->is_running)
		ignore_failure(sandbox_remove(&builder->sandbox, &ignored));
	builder->is_running = false;
}

void build_sandbox_free(struct build_sandbox *builder)
{
	stop(builder);
	template_free(&builder->base);
}

/* One that is not for a step has no network, and runs no hooks. */
static int start(struct build_sandbox *builder, bool is_for_step, struct err *err)
{
	const struct sandbox_options *options = builder->options;
	struct launch launch = launch_new(builder->client);
	SCOPED_NET_LAUNCH(network);
	int rc = 0;

	launch.source = builder->snapshot ? store_id_path("manifests", builder->snapshot, "")
					  : builder->base.reference;
	text_copy(launch.record.from, sizeof(launch.record.from), options->from);
	launch.record.policy = options->policy;
	launch.ends_with_client = true;
	launch.is_internal = !is_for_step;
	if (is_for_step && options->network.len) {
		launch.network = &network;
		rc = net_launch_new(launch.store, options->network, &network, err);
	}
	if (!rc && !builder->snapshot)
		rc = template_ensure(&builder->base, builder->client, err);
	if (!rc && !(rc = launch_begin(builder->client, &launch, &builder->sandbox, err)))
		rc = launch_finish(&builder->sandbox, err);
	builder->is_running = !rc;
	return rc;
}

int build_sandbox_ensure(struct build_sandbox *builder, struct err *err)
{
	int rc = builder->is_running ? 0 : start(builder, true, err);

	if (rc != -ESTALE && rc != -ENOEXEC && rc != -EPROTONOSUPPORT && rc != -EBADMSG)
		return rc;
	if (builder->snapshot)
		return err_set(err, rc,
			       "cannot restore the cached step: %s (--no-cache does without)",
			       err->text);
	template_discard(&builder->base, builder->client);
	return start(builder, true, err);
}

void build_sandbox_skip_to(struct build_sandbox *builder, uint64_t snapshot)
{
	stop(builder);
	builder->snapshot = snapshot;
}

static int quiesce_and_checkpoint(struct build_sandbox *builder, bool is_last, struct err *err)
{
	struct dialer dialer = sandbox_dialer(&builder->sandbox);
	SCOPED_STREAM stream = {.fd = -1};
	SCOPED_BUF fields = {0};
	struct checkpoint checkpoint;
	struct frame reply;

	if (is_last)
		put_u64(&fields, TAG_READ_ONLY, 1);

	int rc = agent_call(&dialer, AGENT_QUIESCE, &fields, &stream, err);

	stream.silence_ms = deadline_scaled_ms(QUIESCE_MS);
	if (rc || (rc = agent_stream_expect_ok(&stream, &reply, err)) ||
	    (rc = checkpoint_take(&builder->sandbox, NULL, HOLD_NONE, &checkpoint, err)))
		return rc;
	builder->snapshot = checkpoint.id; /* the sandbox refers to it until its next */
	return 0;
}

int build_sandbox_commit(struct build_sandbox *builder, struct build_cache *cache,
			 const struct build_key *key, struct err *err)
{
	int rc = quiesce_and_checkpoint(builder, false, err);

	if (!rc)
		rc = snapshot_flush(cache->store, builder->snapshot, err);

	SCOPED_FD lock = rc ? -1 : store_lock_shared(cache->store, err);

	return rc ? rc : lock < 0 ? lock : build_cache_add(cache, key, builder->snapshot, err);
}

/* Waking with no network makes the agent take the authority of any secrets off the disk. */
static int seal(struct build_sandbox *builder, struct err *err)
{
	stop(builder);

	int rc = start(builder, false, err);

	return rc ? rc : quiesce_and_checkpoint(builder, true, err);
}

static int take_disk(struct store *store, uint64_t id, struct manifest *image, struct err *err)
{
	SCOPED_MANIFEST source = {0};
	int rc = store_load(store, store_id_path("manifests", id, "").text, &source, err);

	if (rc)
		return rc;
	text_copy(image->arch, sizeof(image->arch), source.arch);
	content_copy(&image->content, SPACE_DISK, &source.content,
		     source.content.map[SPACE_DISK].pages);
	return content_failed(&image->content) ? err_sys(err, ENOMEM, "cannot map the disk") : 0;
}

int build_sandbox_make_image(struct build_sandbox *builder, const char *name, struct slice config,
			     struct build_cache *cache, const struct build_key *key,
			     struct err *err)
{
	SCOPED_MANIFEST image = {.id = new_id(), .created_ns = clock_ns(CLOCK_REALTIME)};
	struct store *store = cache->store;
	int rc = builder->snapshot ? seal(builder, err) : 0;
	SCOPED_FD lock = rc ? -1 : store_lock_shared(store, err);

	if (rc || lock < 0)
		return rc ? rc : lock;
	image.image_id = image.id;
	text_copy(image.image, sizeof(image.image), name);
	buf_append(&image.config, config.data, config.len);
	if ((rc = take_disk(store, builder->snapshot ? builder->snapshot : builder->base.image_id,
			    &image, err)) ||
	    (rc = manifest_flush(store, &image, err)) ||
	    (rc = build_cache_add(cache, key, image.id, err)))
		return rc;
	fd_close(&lock);
	stop(builder);
	/* Each generation of builds adds layers. */
	return snapshot_compact(store, image.id, err);
}
