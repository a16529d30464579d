/* Finding the pages of a pull's new layers. */
#include <fcntl.h>
#include <pthread.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "snapshot/layer.h"
#include "tools/remote/assembly.h"
#include "tools/remote/parallel.h"
#include "vmm/base/fd.h"
#include "vmm/base/text.h"

struct work {
	struct assembly *assembly;
	struct places wanted, held;
	uint64_t staged_bytes; /* left by an earlier try */
	pthread_mutex_t verifying;
	enum {
		UNVERIFIED,
		SOUND,
		DAMAGED
	} verdict[MOST_HOLDINGS];
};

static int cannot_write(const struct assembly *assembly, int code, struct err *err)
{
	return err_sys(err, code, "cannot write to %s", assembly->staging->store->path);
}

static int open_layers(struct work *work, struct err *err)
{
	struct assembly *assembly = work->assembly;
	const struct content *remote = &assembly->remote->manifest.content;

	for (size_t i = 0; i < remote->layer_count; i++) {
		int *fd = &assembly->fd[assembly->fd_count++];
		struct stat status;

		*fd = -1;
		if (!assembly->new_layer[i])
			continue;
		*fd = openat(assembly->staging->store->dir,
			     staging_layer(assembly->staging, i).text, O_RDWR | O_CREAT | O_CLOEXEC,
			     0600);
		if (*fd < 0 || fstat(*fd, &status) ||
		    ftruncate(*fd, (off_t)(remote->layer[i].pages * PAGE_BYTES)))
			return cannot_write(assembly, errno, err);
		work->staged_bytes += (uint64_t)status.st_blocks * 512;
	}
	return 0;
}

/* A short manifest can ask for one chunk to be written a million times. */
static int check_room(const struct work *work, struct err *err)
{
	const struct assembly *assembly = work->assembly;
	const struct store *store = assembly->staging->store;
	const struct places *wanted = &work->wanted;
	struct statvfs volume;
	uint64_t bytes = 0;

	for (uint32_t chunk = 0; chunk < assembly->remote->chunks.count; chunk++) {
		bool is_missing = mask_count(&assembly->missing[chunk]);

		for (size_t i = wanted->start[chunk]; is_missing && i < wanted->start[chunk + 1];
		     i++)
			if (assembly->new_layer[wanted->place[i].file])
				bytes += wanted->place[i].count * PAGE_BYTES;
	}
	if (fstatvfs(store->dir, &volume) || !volume.f_blocks ||
	    bytes <= volume.f_bavail * volume.f_frsize + work->staged_bytes)
		return 0;
	return err_set(err, ENOSPC, "it needs %s in %s, which has %s free (try: vmm gc)",
		       format_size(bytes).text, store->path,
		       format_size(volume.f_bavail * volume.f_frsize).text);
}

/* Whether an earlier try has left all of it. It may have been anywhere when it was killed. */
static bool is_staged(const struct work *work, uint32_t index, uint8_t *pages,
		      struct page_mask *got)
{
	const struct chunk *chunk = &work->assembly->remote->chunks.chunk[index];

	*got = (struct page_mask){0};
	return work->staged_bytes &&
	       !places_read(&work->wanted, index, work->assembly->fd, pages, got) &&
	       mask_count(got) == chunk->pages && chunk_matches(chunk, pages);
}

/* Part of a chunk cannot be checked against its hash, so its layers' checksums must do. */
static bool are_sources_sound(struct work *work, uint32_t chunk)
{
	const struct holdings *holdings = &work->assembly->holdings;
	struct err ignored; /* the chunk is downloaded */
	bool are_sound = true;

	pthread_mutex_lock(&work->verifying);
	for (size_t i = work->held.start[chunk]; are_sound && i < work->held.start[chunk + 1];
	     i++) {
		uint32_t source = work->held.place[i].file;

		if (work->verdict[source] == UNVERIFIED)
			work->verdict[source] = layer_verify_open(work->assembly->staging->store,
								  holdings->layer[source],
								  holdings->fd[source], &ignored)
							? DAMAGED
							: SOUND;
		are_sound = work->verdict[source] == SOUND;
	}
	pthread_mutex_unlock(&work->verifying);
	return are_sound;
}

static bool is_held(struct work *work, uint32_t index, uint8_t *pages, struct page_mask *got)
{
	const struct assembly *assembly = work->assembly;
	const struct chunk *chunk = &assembly->remote->chunks.chunk[index];

	*got = (struct page_mask){0};
	return !places_read(&work->held, index, assembly->holdings.fd, pages, got) &&
	       mask_covers(got, &assembly->missing[index]) &&
	       (mask_count(got) < chunk->pages ? are_sources_sound(work, index)
					       : chunk_matches(chunk, pages));
}

static int download(struct transfer *transfer, const struct chunk *chunk, uint8_t *pages,
		    struct page_mask *got, struct err *err)
{
	int size = transfer_get_chunk(transfer, chunk, pages, err);

	if (size < 0)
		return size;
	transfer->moved_bytes += (uint64_t)size;
	transfer->moved_chunks++;
	mask_add(got, 0, chunk->pages);
	return 0;
}

static int fill_one(void *context, size_t number, struct err *err)
{
	struct work *work = context;
	struct assembly *assembly = work->assembly;
	uint32_t index = (uint32_t)number;
	const struct chunk *chunk = &assembly->remote->chunks.chunk[index];
	struct page_mask *got = &assembly->written[index];
	SCOPED_BUF pages = {0};
	int rc = 0;

	if (!mask_count(&assembly->missing[index]))
		return 0;
	if (!buf_reserve(&pages, CHUNK_MAX_BYTES))
		return err_sys(err, ENOMEM, "cannot fetch a chunk");
	if (!is_staged(work, index, pages.data, got) && !is_held(work, index, pages.data, got) &&
	    (rc = download(assembly->transfer, chunk, pages.data, got, err)))
		return rc;
	if ((rc = places_write(&work->wanted, index, assembly->fd, pages.data, got)))
		return cannot_write(assembly, rc, err);
	transfer_advance(assembly->transfer, chunk->pages);
	return 0;
}

/* Here, so that the store's lock is not held for it. */
static int flush_one(void *context, size_t layer, struct err *err)
{
	const struct assembly *assembly = context;

	return assembly->fd[layer] >= 0 && fsync(assembly->fd[layer])
		       ? cannot_write(assembly, errno, err)
		       : 0;
}

static int fill_all(struct work *work, struct err *err)
{
	struct assembly *assembly = work->assembly;
	const struct chunk_table *chunks = &assembly->remote->chunks;
	uint64_t pages = 0;
	int rc = open_layers(work, err);

	if (rc || (rc = check_room(work, err)))
		return rc;
	for (uint32_t i = 0; i < chunks->count; i++)
		pages += mask_count(&assembly->missing[i]) ? chunks->chunk[i].pages : 0;
	if (!pages)
		return 0;
	transfer_begin(assembly->transfer, "pulling", pages);
	rc = parallel_each(chunks->count, TRANSFER_THREADS, fill_one, work, err);
	return rc ? rc
		  : parallel_each(assembly->fd_count, TRANSFER_THREADS, flush_one, assembly, err);
}

int assembly_fill(struct assembly *assembly, struct err *err)
{
	const struct remote_manifest *remote = assembly->remote;
	struct work work = {.assembly = assembly, .verifying = PTHREAD_MUTEX_INITIALIZER};
	int rc = places_init(&work.wanted, remote->chunk_map, remote->manifest.content.layer_count,
			     remote->chunks.count);

	if (!rc)
		rc = places_init(&work.held, assembly->holdings.map, assembly->holdings.count,
				 remote->chunks.count);
	rc = rc ? err_sys(err, rc, "cannot fetch its chunks") : fill_all(&work, err);
	places_free(&work.wanted);
	places_free(&work.held);
	return rc;
}
