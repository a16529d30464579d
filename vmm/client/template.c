#include "vmm/client/template.h"

#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <sys/file.h>
#include <unistd.h>
#include <zlib.h>

#include "snapshot/collect.h"
#include "snapshot/stamps.h"
#include "vmm/base/deadline.h"
#include "vmm/base/fd.h"
#include "vmm/base/progress.h"
#include "vmm/base/text.h"
#include "vmm/client/attach.h"
#include "vmm/client/call.h"
#include "vmm/client/checkpoint.h"
#include "vmm/client/exec.h"
#include "vmm/client/net_launch.h"
#include "vmm/client/warm.h"

/* What the default disk leaves free when the image alone would fill it. */
#define SPARE_DISK (4 * GIB)
/* Lets the guest close the last connection and go idle, or every clone would have to. */
#define HANG_UP_US 1000

static int stamp_files(struct template *template, struct err *err)
{
	const char *const paths[] = {template->files.kernel.text, template->files.modules.text,
				     template->files.agent.text};

	for (size_t i = 0; i < ARRAY_LEN(paths); i++) {
		int rc = paths[i][0] ? stamps_add(&template->stamps, paths[i]) : 0;

		if (rc || template->stamps.failed)
			return err_sys(err, rc ? rc : ENOMEM, "cannot open %s", paths[i]);
	}
	return 0;
}

static int add_attachments(struct template *template, struct client *client, struct slice wanted,
			   struct err *err)
{
	char *name = template->reference.text;
	int rc = attach_look_up(&client->store, wanted, &template->attachments, err);

	snprintf(name + strlen(name), sizeof(template->reference.text) - strlen(name),
		 "-%016" PRIx64, attach_checksum(buf_slice(&template->attachments)));
	return rc;
}

/* A built image has the size of the disk that it was built on, most of which is free already. */
static uint64_t default_disk(const struct manifest *image)
{
	uint64_t roomy = round_up(content_data_bytes(&image->content) + SPARE_DISK, GIB);

	return min_u64(max_u64(max_u64(DEFAULT_DISK, roomy), manifest_bytes(image, SPACE_DISK)),
		       MAX_DISK);
}

int template_choose(struct template *template, struct client *client,
		    const struct sandbox_options *options, struct err *err)
{
	return template_choose_at(template, client, store_path("images", options->from).text,
				  options, err);
}

int template_choose_at(struct template *template, struct client *client, const char *path,
		       const struct sandbox_options *options, struct err *err)
{
	SCOPED_MANIFEST image = {0};
	int rc = store_load(&client->store, path, &image, err);
	struct fields config = fields_of(buf_slice(&image.config));

	template->image = options->from;
	template->image_id = image.id;
	template->waived = options->policy.waived;
	template->read_only = options->policy.read_only;
	template->cpu_baseline = options->cpu_baseline;
	template->cpus = options->cpus ? options->cpus : DEFAULT_CPUS;
	template->memory = options->memory ? options->memory : DEFAULT_MEMORY;
	template->disk = options->disk ? options->disk : default_disk(&image);
	template->stamps = template->attachments = (struct buf){0};
	template->is_cold = options->is_cold &&has_field(&config, CONFIG_START);
	template->network = (struct slice){0};
	template->config = image.config;
	image.config = (struct buf){0};
	template->reference.text[0] = '\0';
	if (rc)
		return err_wrap(err, rc, "cannot use image %s", options->from);
	if ((rc = check_shape(template->cpus, template->memory, template->disk, err)) ||
	    (rc = install_find_guest_files(options->kernel, &template->files, err)) ||
	    (rc = stamp_files(template, err)))
		return rc;
	snprintf(template->reference.text, sizeof(template->reference.text),
		 "templates/%016" PRIx64 "-%" PRIu64 "-%" PRIu64 "-%" PRIu64 "-%08lx%s%s%s%s",
		 image.id, template->cpus, template->memory, template->disk,
		 crc32_z(0, template->stamps.data, template->stamps.len),
		 template->cpu_baseline ? "-" : "",
		 template->cpu_baseline ? cpu_baseline_name(template->cpu_baseline) : "",
		 template->read_only ? "-ro" : "", template->is_cold ? "-cold" : "");
	return options->attachments.len
		       ? add_attachments(template, client, options->attachments, err)
		       : 0;
}

void template_free(struct template *template)
{
	buf_free(&template->stamps);
	buf_free(&template->attachments);
	buf_free(&template->config);
}

void template_discard(const struct template *template, struct client *client)
{
	unlinkat(client->store.dir, template->reference.text, 0);
	store_collect_if_free(&client->store);
}

static int open_boot_file(const struct found_path *path, int *fd, struct err *err)
{
	*fd = path->text[0] ? open(path->text, O_RDONLY | O_CLOEXEC) : -1;
	return path->text[0] && *fd < 0 ? err_sys(err, errno, "cannot open %s", path->text) : 0;
}

static int begin_boot(const struct template *template, struct client *client,
		      struct sandbox *sandbox, struct err *err)
{
	const struct guest_files *files = &template->files;
	struct boot_files boot = {
		files->kernel.text, GUEST_CMDLINE, -1, {-1, -1}, template->cpu_baseline};
	struct launch launch = launch_new(client);
	SCOPED_NET_LAUNCH(network);
	int rc = template->network.len
			 ? net_launch_new(&client->store, template->network, &network, err)
			 : 0;

	launch.network = template->network.len ? &network : NULL;
	text_copy(launch.record.from, sizeof(launch.record.from), template->image);
	launch.record.cpus = template->cpus;
	launch.record.memory = template->memory;
	launch.record.disk = template->disk;
	launch.source = store_id_path("manifests", template->image_id, "");
	launch.ends_with_client = launch.is_internal = true;
	launch.record.policy.waived = template->waived;
	launch.record.policy.read_only = template->read_only;
	launch.boot = &boot;
	launch.attachments = buf_slice(&template->attachments);
	launch.template = template->reference;
	launch.boot_stamps = buf_slice(&template->stamps);
	if (!rc && !(rc = open_boot_file(&files->kernel, &boot.kernel_fd, err)) &&
	    !(rc = open_boot_file(&files->agent, &boot.initrd_fd[0], err)) &&
	    !(rc = open_boot_file(&files->modules, &boot.initrd_fd[1], err)))
		rc = launch_begin(client, &launch, sandbox, err);
	fd_close(&boot.kernel_fd);
	fd_close(&boot.initrd_fd[0]);
	fd_close(&boot.initrd_fd[1]);
	return rc;
}

/* Only a terminal is told: elsewhere stderr belongs to the command, or to one line of error. */
static void show_progress(const struct template *template, const struct sandbox *sandbox)
{
	struct progress progress = progress_begin();
	uint64_t began = monotonic_ns();

	while (progress.on_terminal &&
	       fd_wait(sandbox->connection, POLLIN, progress.due) == -ETIMEDOUT)
		progress_show(&progress, "booting %s once, to keep a snapshot (%llu s)",
			      template->image, (monotonic_ns() - began) / NS_PER_S);
	progress_end(&progress);
}

static int settle(const struct dialer *dialer, struct err *err)
{
	SCOPED_STREAM stream = {.fd = -1};
	SCOPED_BUF fields = {0};
	struct frame reply;

	put_u64(&fields, TAG_SETTLE, 1);

	int rc = agent_call(dialer, AGENT_HELLO, &fields, &stream, err);

	return rc ? rc : agent_stream_expect_ok(&stream, &reply, err);
}

int template_warm_up(const struct dialer *dialer, struct err *err)
{
	int rc = exec_true(dialer, err);

	if (!rc)
		rc = settle(dialer, err);
	usleep(HANG_UP_US);
	return rc;
}

/*
 * Removes the sandbox, but does not wait for its teardown or for the template's flush. A keeper
 * sees an idle client off as soon as its folder is gone.
 */
static void dismiss(struct sandbox *sandbox)
{
	struct err ignored; /* it ends with this process anyway */
	SCOPED_FD idle = sandbox_dial(sandbox, &ignored);
	SCOPED_FD asking = sandbox_dial(sandbox, &ignored);

	if (idle >= 0 && asking >= 0 && !frame_send(asking, CONTROL_REMOVE, (struct slice){0}, 0))
		ignore_failure(fd_wait(idle, POLLIN, deadline_after_ms(AGENT_SILENCE_MS)));
}

static int boot(const struct template *template, struct client *client, struct err *err)
{
	struct checkpoint checkpoint;
	struct sandbox sandbox;
	struct dialer dialer = sandbox_dialer(&sandbox);
	struct err ignored; /* it ends with this process anyway */
	int rc = begin_boot(template, client, &sandbox, err);

	if (rc)
		return rc;
	show_progress(template, &sandbox);
	if ((rc = launch_finish(&sandbox, err)))
		return rc;
	if (!template->is_cold)
		rc = warm_start(&dialer, buf_slice(&template->config), err);
	if (!rc)
		rc = template_warm_up(&dialer, err);
	if (!rc)
		rc = checkpoint_take(&sandbox, NULL, HOLD_NONE, &checkpoint, err);
	if (!rc)
		rc = checkpoint_rehearse(
			&sandbox,
			template->is_cold ? (struct slice){0} : buf_slice(&template->config), err);
	if (rc)
		ignore_failure(sandbox_remove(&sandbox, &ignored));
	else
		dismiss(&sandbox);
	return rc;
}

int template_ensure(const struct template *template, struct client *client, struct err *err)
{
	const struct store *store = &client->store;

	if (store_reference_id(store, template->reference.text))
		return 0;

	SCOPED_FD turn = openat(store->dir, store_id_path("manifests", template->image_id, "").text,
				O_RDONLY | O_CLOEXEC);
	int rc = turn < 0 || flock(turn, LOCK_EX) ? err_sys(err, errno, "cannot lock it") : 0;

	if (!rc && !store_reference_id(store, template->reference.text))
		rc = boot(template, client, err);
	return rc ? err_wrap(err, rc, "cannot boot image %s", template->image) : 0;
}
