/* From a launch to a running guest: the sandbox's folder, its socket and its monitor. */
#include <inttypes.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "vmm/base/fd.h"
#include "vmm/base/text.h"
#include "vmm/keeper/state.h"

#define BACKLOG 4096

int keeper_listen(struct keeper *keeper, struct err *err)
{
	/* Relative to the sandbox's folder, so the store's path may be of any length. */
	struct sockaddr_un address = {AF_UNIX, SANDBOX_SOCKET};

	unlinkat(keeper->folder, SANDBOX_SOCKET, 0);
	keeper->listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	if (keeper->listener < 0 ||
	    bind(keeper->listener, (struct sockaddr *)&address, sizeof(address)) ||
	    listen(keeper->listener, BACKLOG))
		return err_sys(err, errno, "cannot create the sandbox's socket in %s",
			       keeper->store->path);
	return 0;
}

/* A machine that has not run yet: empty memory, and the image at the start of a larger disk. */
static int shape_image(const struct keeper *keeper, struct manifest *image, struct err *err)
{
	const struct sandbox_record *record = keeper->record;
	struct extent_map *map = image->content.map;

	if (image->cpus || record->disk < manifest_bytes(image, SPACE_DISK))
		return err_set(err, EINVAL, "it needs a disk of at least %s (raise --disk)",
			       format_size(manifest_bytes(image, SPACE_DISK)).text);
	image->cpus = record->cpus;
	extents_append(&map[SPACE_MEMORY], record->memory / PAGE_BYTES, EXTENT_ZERO, 0);
	extents_append(&map[SPACE_DISK], record->disk / PAGE_BYTES - map[SPACE_DISK].pages,
		       EXTENT_ZERO, 0);
	return 0;
}

static int take_shape(struct keeper *keeper, struct manifest *snapshot, struct err *err)
{
	struct sandbox_record *record = keeper->record;
	uint64_t memory = manifest_bytes(snapshot, SPACE_MEMORY);
	uint64_t disk = manifest_bytes(snapshot, SPACE_DISK);

	if (!snapshot->machine.len)
		return err_set(err, EBADMSG, "it is damaged: it has no machine state");
	if ((record->cpus && record->cpus != snapshot->cpus) ||
	    (record->memory && record->memory != memory) || (record->disk && record->disk < disk))
		return err_set(
			err, EINVAL,
			"a snapshot's size is fixed, and this one has %" PRIu64
			" vCPU, %s of memory and %s of disk (leave out --cpus, --mem and --disk)",
			snapshot->cpus, format_size(memory).text, format_size(disk).text);
	record->cpus = snapshot->cpus;
	record->memory = memory;
	record->disk = max_u64(record->disk, disk);
	if (check_shape(record->cpus, record->memory, record->disk, err))
		return -EINVAL;
	if (!snapshot->tree)
		snapshot->tree = new_id();
	keeper->generation = snapshot->generation;
	return 0;
}

static int open_source(struct keeper *keeper, struct handover *handover, struct err *err)
{
	SCOPED_FD lock = store_lock_shared(keeper->store, err);
	SCOPED_MANIFEST source = {0};
	int rc = lock < 0 ? lock
			  : store_load(keeper->store, keeper->launch->source.text, &source, err);

	if (!rc)
		rc = keeper->launch->boot ? shape_image(keeper, &source, err)
					  : take_shape(keeper, &source, err);
	if (!rc && keeper->folder < 0 &&
	    (keeper->folder = sandbox_dir_create(keeper->store, keeper->record, err)) >= 0)
		rc = network_store(keeper, err);
	if (rc || keeper->folder < 0)
		return rc ? rc : keeper->folder;
	if (keeper->launch->attachments.len && (rc = attach_images(keeper, &source, err)))
		return rc;
	if (!keeper->launch->is_pooled)
		keeper_open_outputs(keeper);
	if (fchdir(keeper->folder))
		return err_sys(err, errno, "cannot enter the sandbox's folder");
	return chain_init(&keeper->chain, keeper->store, sandbox_folder(keeper->record->id),
			  &source, source.id, handover, err);
}

/* Makes all that `bytes` holds the value of one field. A copy would touch as many pages again. */
static struct buf take_as_field(struct buf *bytes, uint16_t tag)
{
	struct buf field = *bytes;
	size_t len = field.len;

	*bytes = (struct buf){0};
	if (buf_reserve(&field, FIELD_HEADER_BYTES)) {
		memmove(field.data + FIELD_HEADER_BYTES, field.data, len);
		field.len = 0;

		size_t begun = put_begin(&field, tag);

		field.len += len;
		put_end(&field, begun);
	}
	return field;
}

static int send_start(struct keeper *keeper, struct handover *handover, struct err *err)
{
	const struct manifest *head = &keeper->chain.head;
	struct start_message start = {.fds = handover->fds};

	start.fields = take_as_field(&handover->manifest, MONITOR_MANIFEST);
	put_u64(&start.fields, MONITOR_HANDOVER_FDS, handover->fds.count);
	keeper->chain.disk_bytes = keeper->record->disk;
	limits_put_for_monitor(keeper, &start.fields);
	network_put_for_monitor(keeper, &start.fields);
	if (keeper->launch->boot)
		start_add_boot(&start, keeper->launch->boot);
	else
		start.saved_here =
			!head->imported && !strcmp(head->boot_id, store_boot_id(keeper->store));
	return start_send(&start, &keeper->monitor, head->cpus, keeper->record->memory, err);
}

static int await_start(struct keeper *keeper, struct err *err)
{
	SCOPED_BUF storage = {0};
	struct phases phases;
	struct fields reply;
	int rc = keeper_await(keeper, &storage, &reply, err);

	if (rc)
		return rc;
	keeper->uses_io_uring = get_u64(&reply, MONITOR_USES_IO_URING);
	get_exact(&reply, MONITOR_PHASES, &phases, sizeof(phases));
	for (int phase = PHASE_JAIL; phase <= PHASE_STATE; phase++)
		keeper->launch->phases.ended_ns[phase] = phases.ended_ns[phase];
	return 0;
}

static int spawn_monitor(struct keeper *keeper, struct err *err)
{
	return monitor_spawn(&keeper->monitor, keeper->record->id, keeper->record->policy.waived,
			     keeper->limits.cgroup.path, err);
}

/* The monitor starts up while the store is read, unless it must wait for a cgroup. */
static int spawn_and_open(struct keeper *keeper, struct handover *handover, struct err *err)
{
	int rc;

	if (!keeper->record->policy.millicpus && !keeper->launch->is_pooled)
		return (rc = spawn_monitor(keeper, err)) ? rc : open_source(keeper, handover, err);
	if ((rc = open_source(keeper, handover, err)))
		return rc;
	if (keeper->launch->is_pooled)
		standby_make_cgroup(keeper);
	else
		rc = limits_create_cgroup(keeper, err);
	return rc ? rc : spawn_monitor(keeper, err);
}

int keeper_begin_guest(struct keeper *keeper, struct err *err)
{
	int rc = network_begin(keeper, err);

	limits_begin_watch(keeper);
	if (rc)
		return rc < 0 ? rc : 0;
	if (keeper->launch->boot)
		keeper_begin_boot(keeper);
	else
		keeper_begin_wake(keeper, WAKE_WHOLE);
	return 0;
}

int keeper_start(struct keeper *keeper, struct err *err)
{
	struct handover handover = {0};
	int rc = spawn_and_open(keeper, &handover, err);

	phase_end(&keeper->launch->phases, PHASE_STORE);
	if (!rc)
		rc = lease_check(keeper, err);
	if (!rc)
		rc = send_start(keeper, &handover, err);
	handover_free(&handover);
	if (!rc)
		rc = keeper_listen(keeper, err);
	/* Before it reads a byte from the monitor. */
	if (!rc)
		rc = keeper_confine(keeper, err);
	if (!rc)
		rc = await_start(keeper, err);
	if (!rc && keeper->record->policy.leased)
		rc = lease_begin_watch(keeper, err);
	return rc ? rc : keeper_begin_guest(keeper, err);
}
