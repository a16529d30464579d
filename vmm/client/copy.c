#include "vmm/client/copy.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>

#include "guest/tree.h"
#include "vmm/base/fd.h"
#include "vmm/base/progress.h"
#include "vmm/base/text.h"
#include "vmm/client/call.h"

struct meter {
	struct tree_progress progress;
	struct progress line;
};

static void show_progress(struct tree_progress *progress)
{
	struct meter *meter = CONTAINER_OF(progress, struct meter, progress);

	if (meter->line.on_terminal && progress_is_due(&meter->line))
		progress_show(&meter->line, "copying: %s, %" PRIu64 " file%s",
			      format_size(progress->bytes).text, progress->files,
			      progress->files == 1 ? "" : "s");
}

static struct meter start_meter(void)
{
	return (struct meter){.progress.advanced = show_progress, .line = progress_begin()};
}

static int stop_meter(struct meter *meter, int rc)
{
	progress_end(&meter->line);
	if (!rc && meter->progress.skipped)
		fprintf(stderr, "vmm: sockets and devices are not copied: left out %" PRIu64 "\n",
			meter->progress.skipped);
	return rc;
}

/* The source's own name, or NULL if its contents are meant, as with "dir/." and "/". */
static const char *name_of(const char *source, struct agent_path_parts *parts)
{
	return !agent_path_split(source, parts) && agent_name_is_plain(parts->name) ? parts->name
										    : NULL;
}

struct guest_place {
	const char *path, *name, *user;
	bool makes_parents;
	unsigned mode;
};

static int request_tree(const struct dialer *dialer, uint16_t type, struct guest_place place,
			struct agent_stream *stream, struct err *err)
{
	SCOPED_BUF fields = {0};

	put_str(&fields, TAG_PATH, *place.path ? place.path : ".");
	put_str(&fields, TAG_NAME, place.name);
	put_str(&fields, TAG_USER, place.user);
	put_u64(&fields, TAG_PRIVILEGED, 1);
	if (place.makes_parents)
		put_u64(&fields, TAG_PARENTS, 1);

	int rc = agent_call(dialer, type, &fields, stream, err);

	return rc ? rc : agent_stream_flush(stream, err);
}

static int send_tree(const struct dialer *dialer, int source, const char *host_path,
		     struct guest_place place, struct err *err)
{
	SCOPED_STREAM stream = {.fd = -1};
	struct frame reply;
	int rc = request_tree(dialer, AGENT_PUT_TREE, place, &stream, err);
	struct meter meter = start_meter();

	stream.peer_listens = true;
	if (!rc)
		rc = tree_send_with_mode(&stream, source, host_path, place.mode, AGENT_END,
					 &meter.progress, err);
	if (!rc)
		rc = agent_stream_expect_ok(&stream, &reply, err);
	return stop_meter(&meter, rc);
}

int copy_to_guest(const struct dialer *dialer, const char *host_path, const char *guest_path,
		  const char *user, struct err *err)
{
	SCOPED_FD source = tree_open_source(host_path, err);
	struct agent_path_parts parts;
	struct guest_place place = {guest_path, name_of(host_path, &parts), user, false, 0};

	return source < 0 ? source : send_tree(dialer, source, host_path, place, err);
}

int copy_spec_parse(const char *text, struct copy_spec *spec, struct err *err)
{
	const char *colon = strrchr(text, ':');

	if (!colon || colon == text || !colon[1])
		return err_set(err, EINVAL,
			       "--copy needs HOST:GUEST, such as ./project:/work, not '%.300s'",
			       text);
	/* Leaves room for a file's name after the guest's path. */
	if (colon - text >= PATH_MAX || strlen(colon) + NAME_MAX >= PATH_MAX)
		return err_set(err, ENAMETOOLONG, "a path of --copy is too long");
	*(char *)mempcpy(spec->host, text, (size_t)(colon - text)) = '\0';
	spec->guest = colon + 1;
	spec->mode = 0;

	SCOPED_FD source = tree_open_source(spec->host, err);

	return source < 0 ? err_wrap(err, source, "--copy %.300s", text) : 0;
}

int copy_spec_send(const struct dialer *dialer, const struct copy_spec *spec, const char *user,
		   struct err *err)
{
	SCOPED_FD source = tree_open_source(spec->host, err);
	struct guest_place place = {spec->guest, NULL, user, true, spec->mode};
	struct agent_path_parts parts;
	char inside[PATH_MAX];
	struct stat file;

	if (source < 0)
		return source;
	if (!fstat(source, &file) && !S_ISDIR(file.st_mode))
		place.name = name_of(spec->host, &parts);
	/* That makes the folder one of the parents. */
	if (place.name && spec->guest[strlen(spec->guest) - 1] == '/' &&
	    !agent_path_join(inside, spec->guest, place.name)) {
		place.path = inside;
		place.name = NULL;
	}
	return send_tree(dialer, source, spec->host, place, err);
}

int copy_from_guest(const struct dialer *dialer, const char *guest_path, const char *host_path,
		    const char *user, struct err *err)
{
	SCOPED_STREAM stream = {.fd = -1};
	struct agent_path_parts parts;
	struct tree_destination destination = {
		.path = host_path,
		.name = name_of(guest_path, &parts),
		.owner = AGENT_OWNER_UNCHANGED,
	};
	struct guest_place place = {.path = guest_path, .user = user};
	int rc = request_tree(dialer, AGENT_GET_TREE, place, &stream, err);
	struct meter meter = start_meter();

	if (!rc)
		rc = tree_receive(&stream, &destination, FRAME_OK, &meter.progress, err);
	return stop_meter(&meter, rc);
}
