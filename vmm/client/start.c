#include "vmm/client/start.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "vmm/base/fd.h"
#include "vmm/base/text.h"
#include "vmm/client/attach.h"
#include "vmm/client/gateway.h"
#include "vmm/client/loading.h"
#include "vmm/client/net_launch.h"
#include "vmm/client/pool_claim.h"
#include "vmm/client/pull.h"
#include "vmm/client/template.h"

/* For one that is all zeros. */
static void launch_init(struct launch *launch, struct client *client)
{
	launch->store = &client->store;
	launch->folder_lock = -1;
	sandbox_new_id(launch->record.id);
	launch->record.created_ns = clock_ns(CLOCK_REALTIME);
}

struct launch launch_new(struct client *client)
{
	struct launch launch = {0};

	launch_init(&launch, client);
	return launch;
}

static int fork_keeper(struct client *client, struct launch *launch, struct sandbox *sandbox,
		       struct err *err)
{
	int pair[2];

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) ||
	    fcntl(pair[1], F_SETFL, O_NONBLOCK))
		return err_sys(err, errno, "cannot start a keeper");

	pid_t keeper = fork();

	if (!keeper)
		_exit(client->keeper_main(launch, pair[1]));
	fd_close(&pair[1]);
	if (keeper < 0) {
		fd_close(&pair[0]);
		return err_sys(err, errno, "cannot start a keeper");
	}
	sandbox->keeper = keeper;
	sandbox->connection = pair[0];
	return 0;
}

int launch_begin(struct client *client, struct launch *launch, struct sandbox *sandbox,
		 struct err *err)
{
	struct launch_network *network = launch->network;

	*sandbox = (struct sandbox){.client = client, .connection = -1};
	text_copy(sandbox->id, sizeof(sandbox->id), launch->record.id);
	launch->record.policy.networked = network;
	if (!network || !net_settings_need_gateway(buf_slice(&network->settings)))
		return fork_keeper(client, launch, sandbox, err);

	const struct gateway_start start = {&client->store, &launch->record,
					    buf_slice(&network->settings), &network->grants};

	network->gateway = gateway_fork(&start, &sandbox->gateway, err);

	int rc =
		network->gateway < 0 ? network->gateway : fork_keeper(client, launch, sandbox, err);

	fd_close(&network->gateway);
	if (rc)
		gateway_reap(&sandbox->gateway);
	return rc;
}

int launch_finish(struct sandbox *sandbox, struct err *err)
{
	SCOPED_BUF storage = {0};
	struct frame frame;
	int rc = frame_receive(sandbox->connection, &storage, CONTROL_MAX_PAYLOAD, &frame, 0);

	if (!rc && frame.type == FRAME_OK) {
		struct fields reply = fields_of(frame.payload);

		get_exact(&reply, CONTROL_PHASES, &sandbox->phases, sizeof(sandbox->phases));
		return 0;
	}
	rc = rc ? err_set(err, rc, "the sandbox's keeper died") : frame_error(&frame, err);
	sandbox_close(sandbox);
	waitpid(sandbox->keeper, NULL, 0);
	sandbox->keeper = 0;
	gateway_reap(&sandbox->gateway);
	sandbox_dir_probe(&sandbox->client->store, sandbox->id,
			  NULL); /* clears up after a killed one */
	return rc;
}

static int launch_and_wait(struct client *client, struct launch *launch, struct sandbox *sandbox,
			   struct err *err)
{
	sandbox_dir_sweep_if_few(&client->store);

	int rc = launch_begin(client, launch, sandbox, err);

	fd_close(&launch->folder_lock);
	return rc ? rc : launch_finish(sandbox, err);
}

int sandbox_resume(struct sandbox *sandbox, int folder_lock, struct err *err)
{
	struct client *client = sandbox->client;
	struct launch launch = {
		.store = &client->store,
		.source = sandbox_file(sandbox->id, SANDBOX_PAUSED),
		.folder_lock = folder_lock,
	};
	SCOPED_NET_LAUNCH(network);
	int rc = sandbox_record_read(&client->store, sandbox->id, &launch.record, err);

	if (!rc && launch.record.policy.networked) {
		launch.network = &network;
		network.awaited_change = sandbox->coming_change;
		rc = net_launch_resume(&client->store, &launch.record, &network, err);
	}
	if (!rc)
		rc = launch_and_wait(client, &launch, sandbox, err);
	fd_close(&launch.folder_lock);
	return rc ? err_wrap(err, rc, "cannot resume sandbox %s", launch.record.id) : 0;
}

static void set_expiry(struct launch *launch, const struct sandbox_options *options)
{
	if (options->ttl_ms)
		launch->record.expires_ns = clock_ns(CLOCK_REALTIME) + options->ttl_ms * NS_PER_MS;
}

static int make_first_request(const struct sandbox_options *options, const struct buf *config,
			      struct launch *launch, struct err *err)
{
	if (config->failed)
		return err_sys(err, ENOMEM, "cannot read the image's configuration");
	return options->first_request ? options->first_request(options->context, buf_slice(config),
							       &launch->first_request, err)
				      : 0;
}

static int start_from_image(struct client *client, const struct sandbox_options *options,
			    struct launch *launch, struct sandbox *sandbox, struct err *err)
{
	struct template template;
	int rc = template_choose(&template, client, options, err);

	if (!rc)
		rc = make_first_request(options, &template.config, launch, err);
	launch->source = template.reference;
	for (bool may_retry = true; !rc; may_retry = false) {
		if ((rc = template_ensure(&template, client, err)))
			break;
		/* The lifetime starts now, after a boot that may have been long. */
		set_expiry(launch, options);
		if (!may_retry || !pool_claim(client, options, true, launch, sandbox))
			rc = launch_and_wait(client, launch, sandbox, err);
		if (rc == -EBADMSG) {
			template_discard(&template, client);
			err_format(err, 0,
				   "cannot restore the snapshot of image %s: %s (it has been "
				   "dropped: run "
				   "the command again to boot afresh)",
				   options->from, err->text);
		}
		/* It is only a cache. One from before a power cut, or another CPU, is made anew. */
		if (!may_retry || (rc != -ESTALE && rc != -ENOEXEC && rc != -EPROTONOSUPPORT))
			break;
		err_format_prefix(err, "cannot use the snapshot of image %s", options->from);
		err_report(err);
		template_discard(&template, client);
		rc = 0;
	}
	template_free(&template);
	return rc;
}

static int choose_snapshot(const struct sandbox_options *options, struct launch *launch,
			   struct err *err)
{
	launch->source = store_path("snapshots", options->from);
	launch->record.cpus = options->cpus;
	launch->record.memory = options->memory;
	launch->record.disk = options->disk;
	if (options->kernel)
		return err_set(err, EINVAL, "it has its own kernel (leave out --kernel)");
	if (options->insists_on_baseline)
		return err_set(err, EINVAL,
			       "it has the CPU that it was booted with (leave out --cpu-baseline)");
	return options->attachments.len ? attach_check_snapshot(launch->store, launch->source.text,
								options->attachments, err)
					: 0;
}

static int start_from_snapshot(struct client *client, const struct sandbox_options *options,
			       struct launch *launch, struct sandbox *sandbox, struct err *err)
{
	SCOPED_BUF config = {0};
	int rc = choose_snapshot(options, launch, err);

	if (options->first_request)
		store_peek_config(&client->store, launch->source.text, &config);
	if (!rc && (rc = make_first_request(options, &config, launch, err)))
		return rc;
	if (!rc && !pool_claim(client, options, false, launch, sandbox))
		rc = launch_and_wait(client, launch, sandbox, err);
	return rc ? err_wrap(err, rc, "cannot start from snapshot %s", options->from) : 0;
}

/* Returns 1 for an image, and 0 for a snapshot. */
static int find_source(const struct store *store, const char *from, struct err *err)
{
	if (!store_check_name("image", from, err)) {
		if (store_reference_id(store, store_path("images", from).text))
			return 1;
		if (store_reference_id(store, store_path("snapshots", from).text))
			return 0;
	}
	return image_missing(from, err);
}

int launch_for_pool(struct client *client, const struct sandbox_options *options,
		    struct launch *launch, uint64_t *source, struct err *err)
{
	struct template template;
	int rc = find_source(&client->store, options->from, err);

	*launch = launch_new(client);
	launch->is_pooled = launch->is_internal = true;
	launch->record.listing = SANDBOX_UNCLAIMED;
	launch->record.policy = options->policy;
	text_copy(launch->record.from, sizeof(launch->record.from), options->from);
	if (rc > 0) {
		rc = template_choose(&template, client, options, err);
		launch->source = template.reference;
		template_free(&template);
	} else if (!rc && (rc = choose_snapshot(options, launch, err))) {
		err_format_prefix(err, "cannot start from snapshot %s", options->from);
	}
	*source = rc ? 0 : store_reference_id(&client->store, launch->source.text);
	return rc;
}

int sandbox_start(struct client *client, const struct sandbox_options *options,
		  struct sandbox *sandbox, struct err *err)
{
	const struct store *store = &client->store;
	struct launch launch = {0};
	struct sandbox_record *record = &launch.record;
	SCOPED_NET_LAUNCH(network);
	int rc = options->name ? store_check_name("sandbox", options->name, err) : 0;

	*sandbox = (struct sandbox){.client = client, .connection = -1};
	launch_init(&launch, client);
	if (rc || (rc = policy_check(&options->policy, 0, err)))
		return rc;
	if (options->copies && (rc = loading_check(options, err)))
		return rc;
	if (options->network.len && (rc = net_launch_new(store, options->network, &network, err)))
		return rc;
	launch.network = options->network.len ? &network : NULL;
	text_copy(record->name, sizeof(record->name), options->name ? options->name : "");
	text_copy(record->from, sizeof(record->from), options->from);
	set_expiry(&launch, options);
	record->idle_pause_ms = options->idle_pause_ms;
	launch.loads_files = options->copies;
	launch.ends_with_client = options->ends_with_client || launch.loads_files;
	launch.is_internal = options->is_internal;
	record->policy = options->policy;
	record->policy.networked = launch.network;
	rc = find_source(store, options->from, err);
	/* A pool's manager must not bring back an image that has been removed. */
	if (rc < 0 && !options->is_internal &&
	    !(rc = image_pull_if_missing(store, options->from, err)))
		rc = find_source(store, options->from, err);
	if (rc < 0)
		return rc;
	rc = (rc ? start_from_image : start_from_snapshot)(client, options, &launch, sandbox, err);
	return !rc && launch.loads_files ? loading_finish(sandbox, options, err) : rc;
}
