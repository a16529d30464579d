#include "vmm/client/copy.h"

#include <inttypes.h>
#include <stdio.h>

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

static int request_tree(const struct dialer *dialer, uint16_t type, const char *guest_path,
			const char *name, const char *user, struct agent_stream *stream,
			struct err *err)
{
	SCOPED_BUF fields = {0};

	put_str(&fields, TAG_PATH, *guest_path ? guest_path : ".");
	put_str(&fields, TAG_NAME, name);
	put_str(&fields, TAG_USER, user);
	put_u64(&fields, TAG_PRIVILEGED, 1);

	int rc = agent_call(dialer, type, &fields, stream, err);

	return rc ? rc : agent_stream_flush(stream, err);
}

int copy_to_guest(const struct dialer *dialer, const char *host_path, const char *guest_path,
		  const char *user, struct err *err)
{
	SCOPED_FD source = tree_open_source(host_path, err);
	SCOPED_STREAM stream = {.fd = -1};
	struct agent_path_parts parts;
	struct frame reply;

	if (source < 0)
		return source;

	int rc = request_tree(dialer, AGENT_PUT_TREE, guest_path, name_of(host_path, &parts), user,
			      &stream, err);
	struct meter meter = start_meter();

	stream.peer_listens = true;
	if (!rc)
		rc = tree_send(&stream, source, host_path, AGENT_END, &meter.progress, err);
	if (!rc)
		rc = agent_stream_expect_ok(&stream, &reply, err);
	return stop_meter(&meter, rc);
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
	int rc = request_tree(dialer, AGENT_GET_TREE, guest_path, NULL, user, &stream, err);
	struct meter meter = start_meter();

	if (!rc)
		rc = tree_receive(&stream, &destination, FRAME_OK, &meter.progress, err);
	return stop_meter(&meter, rc);
}
