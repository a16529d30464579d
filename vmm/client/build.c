#include "vmm/client/build.h"

#include <stdio.h>

#include "snapshot/collect.h"
#include "vmm/base/fd.h"
#include "vmm/base/text.h"
#include "vmm/client/build_config.h"
#include "vmm/client/build_key.h"
#include "vmm/client/build_sandbox.h"
#include "vmm/client/build_step.h"
#include "vmm/client/pool.h"

struct build {
	const struct build_plan *plan;
	struct client *client;
	struct build_scope scope;
	struct build_cache cache;
	struct build_sandbox builder;
	bool title_is_cached; /* and that has been said */
};

/* A snapshot's id and not its key, so that running one step again outdates all that follow. */
static void describe_parent(const struct build *build, struct buf *description)
{
	if (build->builder.snapshot)
		put_u64(description, 0, build->builder.snapshot);
	else
		put_str(description, 0, build->builder.base.reference.text);
	put_str(description, 2, build->plan->cache_scope);
}

static int make_step_key(const struct build *build, const struct build_step *step,
			 struct build_key *key, struct err *err)
{
	SCOPED_BUF description = {0};
	char tree[PATH_MAX];

	describe_parent(build, &description);

	int rc = build_step_describe(&build->scope, step, &description, tree, err);

	return rc ? rc : build_key_make(&description, *tree ? tree : NULL, key, err);
}

static int run_and_cache(struct build *build, const struct build_step *step,
			 const struct build_key *key, struct err *err)
{
	struct dialer dialer = sandbox_dialer(&build->builder.sandbox);
	struct build_key after;
	int rc;

	if ((rc = build_sandbox_ensure(&build->builder, err)) ||
	    (rc = build_step_run(&build->scope, step, build->plan, &dialer, err)) ||
	    (rc = make_step_key(build, step, &after, err)))
		return rc;
	if (strcmp(key->text, after.text) != 0)
		return err_set(err, EAGAIN,
			       "its files changed while they were copied (build again)");
	return build_sandbox_commit(&build->builder, &build->cache, key, err);
}

static void announce(struct build *build, const struct build_step *step, const struct err *title,
		     bool is_cached)
{
	SCOPED_BUF safe = {0};

	if (step->kind == STEP_TITLE)
		build->title_is_cached = false;
	else if (build->scope.title && (!is_cached || build->title_is_cached))
		return;
	build->title_is_cached |= is_cached;
	text_escape(&safe, slice_of_str(title->text), TEXT_ONE_LINE);
	fprintf(stderr, "%.*s%s\n", (int)safe.len, safe.data, is_cached ? " (cached)" : "");
}

static int take_step(struct build *build, size_t index, struct err *err)
{
	const struct build_step *step = &build->plan->steps[index];
	bool changes_disk = build_step_enter(&build->scope, step);
	/* A variable's value may have come from the caller's environment. */
	int shown = (int)min_u64(strcspn(step->text, step->kind == STEP_ENV ? "=" : ""), 200);
	struct build_key key;
	struct err title;
	int rc = changes_disk ? make_step_key(build, step, &key, err) : 0;
	uint64_t cached = rc || !changes_disk || build->scope.ignores_cache
				  ? 0
				  : build_cache_find(&build->cache, &key);

	if (build->scope.title)
		err_format(&title, 0, "%.400s", build->scope.title);
	else
		err_format(&title, 0, "step %zu/%zu: --%s%s%.*s", index + 1,
			   build->plan->step_count, build_step_names[step->kind], shown ? " " : "",
			   shown, step->text);
	announce(build, step, &title, cached);
	if (cached)
		build_sandbox_skip_to(&build->builder, cached);
	else if (!rc && changes_disk)
		rc = run_and_cache(build, step, &key, err);
	build_step_leave(&build->scope, step);
	return rc ? err_wrap(err, rc, "%s", title.text) : 0;
}

/* Leaves it in the cache under `key`. */
static int make_image(struct build *build, struct build_key *key, struct err *err)
{
	struct buf *config = &build->scope.config;
	SCOPED_BUF description = {0};
	int rc = build_config_set_commands(config, &build->plan->commands, err);

	build_config_set(config, CONFIG_DIGEST, NULL);
	describe_parent(build, &description);
	put_str(&description, 1, build->plan->name);
	put_bytes(&description, 1, config->data, config->len);
	description.failed |= config->failed;
	if (rc || (rc = image_config_check(buf_slice(config), err)) ||
	    (rc = build_key_make(&description, NULL, key, err)))
		return rc;
	if (!build->scope.ignores_cache && build_cache_find(&build->cache, key))
		return 0;
	return build_sandbox_make_image(&build->builder, build->plan->name, buf_slice(config),
					&build->cache, key, err);
}

static int boot_template(struct build *build, const char *image, struct err *err)
{
	struct sandbox_options options = build->plan->sandbox;
	struct template template;

	options.from = build->plan->name;

	int rc = template_choose_at(&template, build->client, image, &options, err);

	if (build_config_get(&build->scope.config, CONFIG_START))
		template.network = options.network;
	if (!rc)
		rc = template_ensure(&template, build->client, err);
	template_free(&template);
	return rc;
}

static int publish(struct store *store, const char *name, uint64_t id, struct err *err)
{
	SCOPED_FD lock = store_lock_shared(store, err);
	int rc = lock < 0 ? lock : store_check_new_name(store, name, true, err);

	if (!rc)
		rc = store_refer(store, store_path("images", name).text, id, true, err);
	return rc ? rc : store_sync(store, "images", err);
}

static int finish(struct build *build, struct err *err)
{
	struct store *store = &build->client->store;
	const char *name = build->plan->name;
	struct build_key key;
	int rc = make_image(build, &key, err);

	if (rc)
		return rc;

	struct store_path image = store_path(build->cache.folder.text, key.text);
	uint64_t id = store_reference_id(store, image.text);
	bool is_new = id != store_reference_id(store, store_path("images", name).text);

	if ((rc = boot_template(build, image.text, err)) || (rc = publish(store, name, id, err)))
		return rc;
	build_cache_prune(&build->cache);
	if (is_new)
		pool_refresh(build->client);
	store_collect_if_free(store);
	return 0;
}

/* A mistake in the commands should not wait for the last step. */
static int check_commands(const struct build *build, struct err *err)
{
	SCOPED_BUF trial = {0};

	buf_append(&trial, build->scope.config.data, build->scope.config.len);
	return build_config_set_commands(&trial, &build->plan->commands, err);
}

static int run_plan(struct build *build, struct err *err)
{
	const struct buf *inherited = &build->builder.base.config;

	buf_append(&build->scope.config, inherited->data, inherited->len);
	build->scope.base_user = build_config_get(inherited, CONFIG_USER);
	build->scope.ignores_cache = build->plan->no_cache;

	int rc = check_commands(build, err);

	for (size_t i = 0; !rc && i < build->plan->step_count; i++)
		rc = take_step(build, i, err);
	return rc ? rc : finish(build, err);
}

int build_image(struct client *client, const struct build_plan *plan, struct err *err)
{
	struct build build = {.plan = plan, .client = client};
	int rc = store_check_new_name(&client->store, plan->name, true, err);

	if (rc || (rc = build_steps_check(plan, err)) ||
	    (rc = policy_check(&plan->sandbox.policy, 0, err)))
		return rc;
	if (!(rc = build_cache_open(&build.cache, &client->store, plan->name, err)) &&
	    !(rc = build_sandbox_init(&build.builder, client, &plan->sandbox, err)))
		rc = run_plan(&build, err);
	build_sandbox_free(&build.builder);
	build_cache_close(&build.cache);
	buf_free(&build.scope.config);
	buf_free(&build.scope.variables);
	return rc ? err_wrap(err, rc, "cannot build %s", plan->name) : 0;
}
