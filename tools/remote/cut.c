#include "tools/remote/cut.h"

#include <stdlib.h>
#include <unistd.h>

#include "snapshot/layer.h"
#include "snapshot/sidecar.h"
#include "tools/remote/parallel.h"
#include "vmm/base/fd.h"

#define WINDOW CHUNK_MAX_PAGES

/* Pages of a layer that go into one chunk, less the zeros at either end. */
struct run {
	uint32_t first, count;
	uint32_t job;
	uint32_t next; /* in the same job, or 0 */
	uint32_t leading_zeros, kept, chunk_page;
};

/* The making of one chunk. */
struct job {
	uint32_t layer, first_run, last_run, pages;
	struct chunk chunk; /* with no pages if all were zeros */
};

struct work {
	struct cut *cut;
	struct transfer *transfer;
	struct buf runs, jobs;                      /* the runs are in the order of their pages */
	uint32_t first_run[CONTENT_MAX_LAYERS + 1]; /* of each layer */
	uint64_t pages;
};

static int out_of_memory(struct err *err)
{
	return err_sys(err, ENOMEM, "cannot cut it into chunks");
}

int cut_open(struct cut *cut, struct store *store, const struct content *content, struct err *err)
{
	int rc = view_open(&cut->view, store, content, err);

	cut->store = store;
	content = &cut->view.content;
	if (!rc && find_live_pages(content, cut->live))
		rc = out_of_memory(err);
	for (size_t i = 0; !rc && i < content->layer_count; i++) {
		SCOPED_SIDECAR sidecar;

		sidecar_read(store, content->layer[i], &sidecar);
		cut->origin[i] = sidecar.origin;
		chunk_map_copy(&cut->map[i], &sidecar.map, 0, content->layer[i].pages);
		chunk_map_move(&cut->map[i], &sidecar.chunks, &cut->chunks);
		if (cut->map[i].failed)
			rc = out_of_memory(err);
	}
	return rc;
}

void cut_close(struct cut *cut)
{
	free_maps(cut->live, CONTENT_MAX_LAYERS);
	free_maps(cut->map, CONTENT_MAX_LAYERS);
	chunk_table_free(&cut->chunks);
	view_close(&cut->view);
}

/* The live pages of each chunk, or NULL. The caller frees it. */
static struct page_mask *find_usage(const struct cut *cut)
{
	struct page_mask *usage = calloc(cut->chunks.count + 1, sizeof(*usage));

	for (size_t i = 0; usage && i < cut->view.content.layer_count; i++)
		FOR_EACH_OVERLAP (at, &cut->live[i], &cut->map[i])
			if (extent_has_data(&at.a) && extent_has_data(&at.b))
				mask_add(&usage[at.b.layer], at.b.file_page, at.b.count);
	return usage;
}

static struct run *run_at(const struct work *work, size_t index)
{
	return (struct run *)work->runs.data + index;
}

static struct job *job_at(const struct work *work, size_t index)
{
	return (struct job *)work->jobs.data + index;
}

#define NO_JOB UINT32_MAX

/* Adds pages to *job, and starts another in its place whenever that is full or NO_JOB. */
static void add_pages(struct work *work, uint32_t layer, uint32_t *job, uint32_t first,
		      uint32_t count)
{
	work->pages += count;
	while (count && !work->runs.failed && !work->jobs.failed) {
		uint32_t index = (uint32_t)(work->runs.len / sizeof(struct run));

		if (*job == NO_JOB || job_at(work, *job)->pages == CHUNK_MAX_PAGES) {
			*job = (uint32_t)(work->jobs.len / sizeof(struct job));
			buf_append(&work->jobs, &(struct job){.layer = layer, .first_run = index},
				   sizeof(struct job));
			continue;
		}

		struct job *open = job_at(work, *job);
		uint32_t taken = (uint32_t)min_u64(count, CHUNK_MAX_PAGES - open->pages);

		if (open->pages)
			run_at(work, open->last_run)->next = index;
		buf_append(&work->runs, &(struct run){.first = first, .count = taken, .job = *job},
			   sizeof(struct run));
		open->last_run = index;
		open->pages += taken;
		first += taken;
		count -= taken;
	}
}

static void plan_window(struct work *work, uint32_t layer, const struct extent_map *wanted,
			uint32_t first, uint32_t *pack)
{
	uint32_t end = (uint32_t)min_u64((uint64_t)first + WINDOW, wanted->pages), count = 0;
	struct extent part;

	for (uint32_t page = first; page < end; page += part.count) {
		part = extents_at(wanted, page, end);
		count += extent_has_data(&part) ? part.count : 0;
	}
	if (count * 4 >= (end - first) * 3) {
		add_pages(work, layer, &(uint32_t){NO_JOB}, first, end - first);
		return;
	}
	for (uint32_t page = first; page < end; page += part.count) {
		part = extents_at(wanted, page, end);
		if (extent_has_data(&part))
			add_pages(work, layer, pack, page, part.count);
	}
}

static bool needs_a_chunk(const struct cut *cut, const struct extent *part,
			  const struct page_mask *usage, const struct chunk_table *lost)
{
	if (!extent_has_data(part))
		return part->layer == EXTENT_UNKNOWN;

	const struct chunk *chunk = &cut->chunks.chunk[part->layer];

	return mask_count(&usage[part->layer]) * 4 < chunk->pages ||
	       chunk_table_find(lost, chunk) != EXTENT_UNKNOWN;
}

static void plan_layer(struct work *work, uint32_t layer, const struct page_mask *usage,
		       const struct chunk_table *lost)
{
	const struct cut *cut = work->cut;
	struct extent_map wanted = {0};
	uint32_t pack = NO_JOB;

	FOR_EACH_OVERLAP (at, &cut->live[layer], &cut->map[layer]) {
		bool is_wanted = extent_has_data(&at.a) && needs_a_chunk(cut, &at.b, usage, lost);

		extents_append(&wanted, at.a.count, is_wanted ? 0 : EXTENT_UNKNOWN, at.a.first);
	}
	work->runs.failed |= wanted.failed;
	for (uint32_t page = 0; page < wanted.pages && !wanted.failed;) {
		struct extent part = extents_at(&wanted, page, UINT32_MAX);
		uint32_t window = page / WINDOW * WINDOW;

		if (extent_has_data(&part))
			plan_window(work, layer, &wanted, window, &pack);
		page = extent_has_data(&part) ? window + WINDOW : extent_end(&part);
	}
	work->first_run[layer + 1] = (uint32_t)(work->runs.len / sizeof(struct run));
	extents_free(&wanted);
}

static int read_run(int fd, struct run *run, uint8_t *to)
{
	off_t data = lseek(fd, (off_t)(run->first * PAGE_BYTES), SEEK_DATA);
	uint32_t end = run->count;

	if (data < 0 ? errno == ENXIO : (uint64_t)data / PAGE_BYTES >= run->first + run->count)
		return 0;

	int rc = fd_pread_all(fd, to, run->count * PAGE_BYTES, run->first * PAGE_BYTES);

	if (rc)
		return rc;
	while (end && page_is_zero(to + (end - 1) * PAGE_BYTES))
		end--;
	while (run->leading_zeros < end && page_is_zero(to + run->leading_zeros * PAGE_BYTES))
		run->leading_zeros++;
	run->kept = end - run->leading_zeros;
	memmove(to, to + run->leading_zeros * PAGE_BYTES, run->kept * PAGE_BYTES);
	return 0;
}

static int do_job(void *context, size_t index, struct err *err)
{
	const struct work *work = context;
	struct job *job = job_at(work, index);
	SCOPED_BUF pages = {0};
	int rc = buf_reserve(&pages, CHUNK_MAX_BYTES) ? 0 : -ENOMEM;

	for (struct run *run = run_at(work, job->first_run); !rc && run;
	     run = run->next ? run_at(work, run->next) : NULL) {
		run->chunk_page = job->chunk.pages;
		rc = read_run(work->cut->view.fd[job->layer], run,
			      pages.data + run->chunk_page * PAGE_BYTES);
		job->chunk.pages += run->kept;
	}
	if (rc || (rc = chunk_hash(&job->chunk, pages.data)))
		return err_sys(err, rc, "cannot read a layer in %s", work->cut->store->path);
	transfer_advance(work->transfer, job->pages);
	return 0;
}

static int note_results(const struct work *work, size_t layer, struct err *err)
{
	struct cut *cut = work->cut;
	struct extent_map *old = &cut->map[layer], map = {0};

	for (uint32_t i = work->first_run[layer]; i < work->first_run[layer + 1]; i++) {
		const struct run *run = run_at(work, i);

		chunk_map_copy(&map, old, map.pages, run->first - map.pages);
		extents_append(&map, run->leading_zeros, EXTENT_ZERO, 0);
		if (run->kept)
			extents_append(
				&map, run->kept,
				chunk_table_add(&cut->chunks, &job_at(work, run->job)->chunk),
				run->chunk_page);
		extents_append(&map, run->count - run->leading_zeros - run->kept, EXTENT_ZERO, 0);
	}
	chunk_map_copy(&map, old, map.pages, old->pages - map.pages);
	extents_free(old);
	*old = map;
	if (map.failed || cut->chunks.failed)
		return out_of_memory(err);

	SCOPED_FD lock = store_lock_shared(cut->store, err);

	if (lock < 0)
		return lock;
	sidecar_write(cut->store, cut->view.content.layer[layer].id, cut->origin[layer],
		      &cut->chunks, old);
	return 0;
}

/* Or a chunk's hash would vouch for damage. */
static int verify_if_hashed(void *context, size_t layer, struct err *err)
{
	const struct work *work = context;
	const struct cut *cut = work->cut;

	return work->first_run[layer] == work->first_run[layer + 1]
		       ? 0
		       : layer_verify_open(cut->store, cut->view.content.layer[layer],
					   cut->view.fd[layer], err);
}

int cut_layers(struct cut *cut, const struct chunk_table *lost, struct transfer *transfer,
	       struct err *err)
{
	unsigned threads = (unsigned)min_u64(TRANSFER_THREADS,
					     max_u64((uint64_t)sysconf(_SC_NPROCESSORS_ONLN), 1));
	size_t layers = cut->view.content.layer_count;
	struct work work = {.cut = cut, .transfer = transfer};
	struct page_mask *usage = find_usage(cut);

	for (uint32_t i = 0; usage && i < layers; i++)
		plan_layer(&work, i, usage, lost);

	int rc = !usage || work.runs.failed || work.jobs.failed
			 ? out_of_memory(err)
			 : parallel_each(layers, threads, verify_if_hashed, &work, err);

	transfer_begin(transfer, "hashing", work.pages);
	if (!rc)
		rc = parallel_each(work.jobs.len / sizeof(struct job), threads, do_job, &work, err);
	for (size_t i = 0; !rc && i < layers; i++)
		if (work.first_run[i] < work.first_run[i + 1])
			rc = note_results(&work, i, err);
	free(usage);
	buf_free(&work.runs);
	buf_free(&work.jobs);
	return rc;
}

int cut_describe(const struct cut *cut, struct remote_manifest *remote, struct err *err)
{
	struct page_mask *usage = find_usage(cut);
	bool failed = !usage;

	chunk_table_free(&remote->chunks);
	free_maps(remote->chunk_map, CONTENT_MAX_LAYERS);
	for (size_t layer = 0; !failed && layer < cut->view.content.layer_count; layer++) {
		struct extent_map *map = &remote->chunk_map[layer];

		/* The dead pages of a chunk go along, so that whoever pulls it has all of it. */
		for (size_t i = 0; i < cut->map[layer].count; i++) {
			const struct extent *part = &cut->map[layer].extent[i];
			bool is_unused = extent_has_data(part) && !mask_count(&usage[part->layer]);

			extents_append(map, part->count, is_unused ? EXTENT_UNKNOWN : part->layer,
				       part->file_page);
		}
		chunk_map_move(map, &cut->chunks, &remote->chunks);
		remote->origin[layer] = cut->origin[layer];
		failed = map->failed;
	}
	free(usage);
	return failed ? out_of_memory(err) : 0;
}
