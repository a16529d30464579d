#include "tools/image/downloads.h"

#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "tools/image/blob_cache.h"
#include "vmm/base/fd.h"
#include "vmm/base/progress.h"
#include "vmm/base/text.h"

#define WORKERS 3
#define LOOK_EVERY_NS (100 * NS_PER_MS)
#define BAR_CELLS 10
#define LAYER_BAR_CELLS 5

enum stage {
	WAITING,
	RUNNING,
	DONE
};

struct crew {
	struct downloads *downloads;
	const struct store *store;
	struct registry *registry;
	atomic_size_t next;
	atomic_bool has_failed;
	int failure; /* the first, with its message in `err` */
	struct err *err;
};

static int obtain(struct crew *crew, struct http_client *client, struct download *download,
		  struct err *err)
{
	struct http_body *body = &download->body;

	if (!crew->downloads->ignores_cache &&
	    (body->fd = blob_cache_open(crew->store, download->blob)) >= 0) {
		download->was_cached = true;
		body->received = download->blob->size;
		return 0;
	}
	if ((body->fd = blob_create(crew->store, err)) < 0)
		return body->fd;

	int rc = registry_fetch_blob(crew->registry, client, download->blob, body, err);

	if (!rc)
		rc = blob_verify(body->fd, download->blob, err);
	return rc ? err_wrap(err, rc, "layer %.19s", download->blob->digest.text) : 0;
}

static void *work(void *context)
{
	struct crew *crew = context;
	struct http_client client = {.cancelled = &crew->has_failed};
	struct err err;
	int rc = http_client_init(&client, &err);

	for (size_t i; !rc && !crew->has_failed && (i = crew->next++) < crew->downloads->count;) {
		struct download *download = &crew->downloads->item[i];

		download->stage = RUNNING;
		rc = obtain(crew, &client, download, &err);
		download->stage = DONE;
	}
	if (rc && !atomic_exchange(&crew->has_failed, true)) {
		crew->failure = rc;
		*crew->err = err;
	}
	http_client_fini(&client);
	return NULL;
}

static void draw_bar(struct buf *line, unsigned cells, uint64_t done, uint64_t total)
{
	buf_printf(line, "[");
	for (unsigned i = 1; i <= cells; i++)
		buf_printf(line, "%c", done * cells >= total * i ? '#' : '-');
	buf_printf(line, "] ");
}

/* A line that wraps cannot be redrawn. */
static int room_on_terminal(void)
{
	const int taken = sizeof("vmm: ");
	struct winsize size;

	return (ioctl(STDERR_FILENO, TIOCGWINSZ, &size) || size.ws_col <= taken ? 80
										: size.ws_col) -
	       taken;
}

/* On a terminal, a bar for the whole and a small one for each layer under way. */
static void show(const struct downloads *downloads, struct progress *progress)
{
	uint64_t received = 0, total = 0;
	SCOPED_BUF line = {0};
	size_t done = 0;

	for (size_t i = 0; i < downloads->count; i++) {
		received += downloads->item[i].body.received;
		total += downloads->item[i].blob->size;
		done += downloads->item[i].stage == DONE;
	}
	if (progress->on_terminal)
		draw_bar(&line, BAR_CELLS, received, total);
	buf_printf(&line, "%s of %s, %zu of %zu layers%s", format_size(received).text,
		   format_size(total).text, done, downloads->count,
		   progress->on_terminal ? " " : "");
	for (size_t i = 0; progress->on_terminal && i < downloads->count; i++)
		if (downloads->item[i].stage == RUNNING)
			draw_bar(&line, LAYER_BAR_CELLS, downloads->item[i].body.received,
				 downloads->item[i].blob->size);
	if (!line.failed)
		progress_show(progress, "%.*s", room_on_terminal(), (const char *)line.data);
}

static void await(pthread_t worker, const struct downloads *downloads, struct progress *progress)
{
	for (;;) {
		uint64_t soon = clock_ns(CLOCK_REALTIME) + LOOK_EVERY_NS;
		struct timespec deadline = {(time_t)(soon / NS_PER_S), (long)(soon % NS_PER_S)};

		if (pthread_timedjoin_np(worker, NULL, &deadline) != ETIMEDOUT)
			return;
		if (progress_is_due(progress))
			show(downloads, progress);
	}
}

int downloads_run(struct downloads *downloads, const struct store *store, struct registry *registry,
		  const struct oci_image *image, struct err *err)
{
	struct crew crew = {downloads, store, registry, .err = err};
	struct progress progress = progress_begin();
	pthread_t workers[WORKERS];
	size_t started = 0;

	for (size_t i = 0; i < image->layer_count; i++)
		if (!downloads_find(downloads, &image->layers[i]))
			downloads->item[downloads->count++] =
				(struct download){.blob = &image->layers[i], .body.fd = -1};
	while (started < WORKERS && !pthread_create(&workers[started], NULL, work, &crew))
		started++;
	if (!started)
		work(&crew);
	for (size_t i = 0; i < started; i++)
		await(workers[i], downloads, &progress);
	progress_end(&progress);
	return crew.failure;
}

void downloads_fini(struct downloads *downloads)
{
	for (size_t i = 0; i < downloads->count; i++)
		fd_close(&downloads->item[i].body.fd);
}

const struct download *downloads_find(const struct downloads *downloads,
				      const struct oci_descriptor *blob)
{
	for (size_t i = 0; i < downloads->count; i++)
		if (!strcmp(downloads->item[i].blob->digest.text, blob->digest.text))
			return &downloads->item[i];
	return NULL;
}
