/* Random histories of sandboxes and snapshots, compared byte for byte with a plain model. */
#include <stdio.h>
#include <stdlib.h>

#include "snapshot/compact.h"
#include "snapshot/flush.h"
#include "snapshot/verify.h"
#include "tests/unit/snapshot_rig.h"
#include "vmm/base/fd.h"

#define MAX_RIGS 3
#define MAX_SNAPSHOTS 8
#define STEPS 400
#define QUICK_SEEDS 4
#define SOAK_SEEDS 100
/* Most writes land here, where they overlap each other and the seam between the RAM regions. */
#define HOT_PAGES 1500

static struct rig *rigs[MAX_RIGS];
static struct snapshot {
	char name[16]; /* "": a free place */
	struct model model;
} snapshots[MAX_SNAPSHOTS];
static bool compacting[MAX_RIGS];
static unsigned short generator[3];
static unsigned names_given;

static uint32_t below(uint64_t limit)
{
	return (uint32_t)((uint64_t)nrand48(generator) % limit);
}

static struct page_run random_run(enum space space)
{
	/* On both sides of each length at which the code changes its method. */
	static const uint64_t longest[] = {1, 1, 1, 3, 3, 8, 8, 40, 40, 200, 1200};
	uint64_t pages = space == SPACE_MEMORY ? RIG_MEMORY_PAGES : RIG_DISK_PAGES;
	uint64_t count = 1 + below(longest[below(ARRAY_LEN(longest))]);
	uint64_t first = below(4) ? (pages - HOT_PAGES) / 2 + below(HOT_PAGES) : below(pages);

	if (!below(20))
		first = below(2) ? 0 : pages - count;
	return (struct page_run){first, min_u64(count, pages - first)};
}

static struct snapshot *random_snapshot(void)
{
	size_t first = below(MAX_SNAPSHOTS);

	for (size_t i = 0; i < MAX_SNAPSHOTS; i++)
		if (snapshots[(first + i) % MAX_SNAPSHOTS].name[0])
			return &snapshots[(first + i) % MAX_SNAPSHOTS];
	return NULL;
}

static void forget(struct snapshot *snapshot)
{
	if (snapshot && snapshot->name[0]) {
		rig_check_snapshot(snapshot->name, &snapshot->model);
		rig_remove_snapshot(snapshot->name);
		snapshot->name[0] = '\0';
	}
}

static const char *new_snapshot(const struct model *model)
{
	struct snapshot *snapshot = &snapshots[below(MAX_SNAPSHOTS)];

	forget(snapshot);
	snprintf(snapshot->name, sizeof(snapshot->name), "s%u", names_given++);
	memmove(&snapshot->model, model, sizeof(*model));
	return snapshot->name;
}

static void put_rig(size_t at, struct rig *rig)
{
	if (rigs[at]) {
		rig_check(rigs[at]);
		rig_destroy(rigs[at]);
	}
	rigs[at] = rig;
	compacting[at] = false;
}

static void write_some(size_t at)
{
	for (unsigned left = 1 + below(6); left--;) {
		enum space space = below(SPACE_WRITABLE_COUNT);

		rig_write(rigs[at], space, random_run(space), below(8) ? 1 + below(1 << 30) : 0);
	}
}

static void scatter(size_t at)
{
	for (int i = 0; i < 300; i++)
		rig_write(rigs[at], SPACE_MEMORY, (struct page_run){below(RIG_MEMORY_PAGES), 1},
			  1 + below(1 << 30));
}

/* KVM also logs pages that the guest has only read. */
static void dirty_without_change(size_t at)
{
	struct page_run run = ram_widen(&rigs[at]->ram, random_run(SPACE_MEMORY));

	pageset_add(&rigs[at]->ram.dirty, run.first, run.count);
}

static void release(size_t at)
{
	enum space space = below(SPACE_WRITABLE_COUNT);

	rig_release(rigs[at], space, random_run(space));
}

static void prepare_spare(size_t at)
{
	rig_prepare_spare(rigs[at], below(12));
}

static void checkpoint(size_t at)
{
	assert_ok(rig_checkpoint(rigs[at], NULL));
}

static void take_snapshot(size_t at)
{
	assert_ok(rig_checkpoint(rigs[at], new_snapshot(&rigs[at]->model)));
}

static void fail_to_checkpoint(size_t at)
{
	struct snapshot *taken = random_snapshot();

	if (taken && below(2))
		assert_int_equal(rig_checkpoint(rigs[at], taken->name), -EEXIST);
	else
		rig_seal_and_abort(rigs[at]);
}

static void roll_back(size_t at)
{
	struct snapshot *target = random_snapshot();

	if (target) {
		rig_rollback(rigs[at], store_path("snapshots", target->name).text, &target->model);
		rig_check(rigs[at]);
	}
}

static void compact_head(size_t at)
{
	assert_ok(snapshot_compact(&rig_store, rigs[at]->chain.head.id, &rig_err));
}

static void undo_some_writes(size_t at)
{
	static struct model before;

	checkpoint(at);
	before = rigs[at]->model;
	write_some(at);
	release(at);
	if (below(2))
		compact_head(at);
	rig_rollback(rigs[at], sandbox_file(rigs[at]->id, "head").text, &before);
	rig_check(rigs[at]);
}

static void fork_rig(size_t at)
{
	checkpoint(at);
	put_rig(below(MAX_RIGS),
		rig_restore(sandbox_file(rigs[at]->id, "head").text, &rigs[at]->model));
}

static void restore(size_t at)
{
	struct snapshot *source = random_snapshot();

	if (source)
		put_rig(at,
			rig_restore(store_path("snapshots", source->name).text, &source->model));
}

static void remove_snapshot(size_t at)
{
	(void)at;
	forget(random_snapshot());
}

static void collect(size_t at)
{
	(void)at;
	rig_collect();
}

/* Other steps come between the start and the end, as they do beside the keeper's worker. */
static void compact_in_background(size_t at)
{
	struct chain *chain = &rigs[at]->chain;
	int rc = 0;

	if (!compacting[at]) {
		chain_compaction_started(chain);
	} else {
		rc = snapshot_compact(&rig_store, chain->compacting_id, &rig_err);
		chain_compaction_ended(chain);
	}
	if (rc != -ENOENT) /* it has been collected meanwhile */
		assert_ok(rc);
	compacting[at] = !compacting[at];
}

static void compact_or_flush_snapshot(size_t at)
{
	struct snapshot *snapshot = random_snapshot();
	uint64_t id = snapshot ? store_reference_id(&rig_store,
						    store_path("snapshots", snapshot->name).text)
			       : rigs[at]->chain.head.id;

	assert_ok((below(2) ? snapshot_compact : snapshot_flush)(&rig_store, id, &rig_err));
}

static void export_and_import(size_t at)
{
	struct snapshot *source = random_snapshot();
	SCOPED_FD file = source ? rig_export(source->name) : -1;

	(void)at;
	if (source)
		assert_ok(rig_import(file, new_snapshot(&source->model)));
}

static void take_random_step(void)
{
	static const struct {
		unsigned weight;
		void (*take)(size_t at);
	} steps[] = {
		{60, write_some},
		{3, scatter},
		{8, dirty_without_change},
		{16, release},
		{20, prepare_spare},
		{30, checkpoint},
		{10, take_snapshot},
		{8, fail_to_checkpoint},
		{7, roll_back},
		{4, undo_some_writes},
		{3, fork_rig},
		{2, restore},
		{2, remove_snapshot},
		{10, collect},
		{14, compact_in_background},
		{3, compact_head},
		{5, compact_or_flush_snapshot},
		{1, export_and_import},
	};
	unsigned total = 0;
	size_t at = below(MAX_RIGS), step = 0;

	for (size_t i = 0; i < ARRAY_LEN(steps); i++)
		total += steps[i].weight;
	for (unsigned roll = below(total); roll >= steps[step].weight; step++)
		roll -= steps[step].weight;
	steps[step].take(rigs[at] ? at : 0);
}

static void fail_on_damage(void *context, const struct err *damage)
{
	(void)context;
	fail_msg("%s", damage->text);
}

static void begin_history(unsigned short seed)
{
	memcpy(generator, (unsigned short[]){0x330e, seed, 0}, sizeof(generator));
	memset(snapshots, 0, sizeof(snapshots));
	memset(rigs, 0, sizeof(rigs));
	put_rig(0, rig_boot());
	write_some(0);
	checkpoint(0);
}

static void end_history(void)
{
	rig_collect();
	assert_ok(store_verify(&rig_store, true, fail_on_damage, NULL, &rig_err));
	for (size_t i = 0; i < MAX_RIGS; i++)
		put_rig(i, NULL);
	for (size_t i = 0; i < MAX_SNAPSHOTS; i++) {
		forget(&snapshots[i]);
		rig_collect();
	}
	assert_int_equal(rig_count_files("layers") + rig_count_files("manifests"), 0);
}

static void random_histories_match_the_model(void **state)
{
	const char *soak = getenv("VMM_SOAK");
	unsigned short seeds = soak && !strcmp(soak, "1") ? SOAK_SEEDS : QUICK_SEEDS;

	(void)state;
	for (unsigned short seed = 1; seed <= seeds; seed++) {
		print_message("seed %u\n", seed);
		begin_history(seed);
		for (int step = 0; step < STEPS; step++) {
			/* In half of them, snapshots move between hosts with other page sizes. */
			rig_grain = seed % 2 ? 1 : 1U << 2 * below(3);
			take_random_step();
		}
		rig_grain = 1;
		end_history();
	}
}

static void a_host_with_large_pages_can_map_all_that_it_stores(void **state)
{
	(void)state;
	rig_grain = 4;
	begin_history(1);
	for (int step = 0; step < STEPS / 4; step++) {
		const struct extent_map *map = &rigs[0]->chain.head.content.map[SPACE_MEMORY];

		for (const struct extent *at = map->extent; at < map->extent + map->count; at++)
			assert_int_equal((at->first | at->count | at->file_page) % rig_grain, 0);
		take_random_step();
	}
	end_history();
	rig_grain = 1;
}

/* Each adds two layers that stay in use. Returns the most layers that the head had. */
static size_t deepen(uint32_t depth, void (*between)(size_t at))
{
	size_t most = 0;

	for (uint32_t level = 0; level < depth; level++) {
		for (int space = 0; space < SPACE_WRITABLE_COUNT; space++)
			rig_write(rigs[0], space, (struct page_run){level * 3, 2}, 1 + level * 2);
		(level % 60 ? checkpoint : take_snapshot)(0);
		most = max_u64(most, rigs[0]->chain.head.content.layer_count);
		between(0);
	}
	return most;
}

static void a_chain_that_nobody_compacts_is_compacted_by_force(void **state)
{
	(void)state;
	begin_history(1);
	assert_in_range(deepen(2 * CONTENT_MAX_LAYERS, collect), CONTENT_MAX_LAYERS / 2,
			CONTENT_MAX_LAYERS);
	for (int i = 0; i < 4; i++)
		roll_back(0);
	end_history();
}

static void later_checkpoints_take_up_a_compaction_of_an_earlier_one(void **state)
{
	(void)state;
	begin_history(1);
	assert_in_range(deepen(CONTENT_MAX_LAYERS, compact_in_background), 1, 32);
	end_history();
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		RIG_TEST(random_histories_match_the_model),
		RIG_TEST(a_host_with_large_pages_can_map_all_that_it_stores),
		RIG_TEST(a_chain_that_nobody_compacts_is_compacted_by_force),
		RIG_TEST(later_checkpoints_take_up_a_compaction_of_an_earlier_one),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
