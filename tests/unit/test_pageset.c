/* Sets of pages, against an array of flags. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <stdlib.h>

#include "vmm/base/pageset.h"

/* Several summary words, and a last word that is only partly used. */
#define PAGES (3 * 4096 + 70)

static bool flags[PAGES];
static unsigned short generator[3] = {1, 2, 3};

static uint64_t below(uint64_t limit)
{
	return (uint64_t)nrand48(generator) % limit;
}

static uint64_t span_of_flags(uint64_t first, uint64_t limit)
{
	uint64_t count = 0;

	while (count < limit && flags[first + count] == flags[first])
		count++;
	return count;
}

static void check(const struct pageset *set)
{
	struct page_run run = {0};

	for (uint64_t page = 0, count; page < PAGES; page += count) {
		count = span_of_flags(page, PAGES - page);

		uint64_t inside = page + below(count), limit = 1 + below(PAGES - inside);

		assert_int_equal(pageset_has(set, inside), flags[page]);
		assert_int_equal(pageset_span(set, page, PAGES - page), count);
		assert_int_equal(pageset_span(set, inside, limit), span_of_flags(inside, limit));
		if (flags[page]) {
			assert_true(pageset_next(set, &run));
			assert_int_equal(run.first, page);
			assert_int_equal(run.count, count);
		}
	}
	assert_false(pageset_next(set, &run));
}

static void add_random_bitmap(struct pageset *set)
{
	uint64_t first = below(PAGES / 64 - 2) * 64;
	const uint64_t bits[] = {below(1U << 31) << 33, 0, below(1U << 31)};

	pageset_add_bitmap(set, first, bits, ARRAY_LEN(bits));
	for (size_t bit = 0; bit < ARRAY_LEN(bits) * 64; bit++)
		flags[first + bit] |= bits[bit / 64] >> bit % 64 & 1;
}

static void random_changes_match_an_array_of_flags(void **state)
{
	struct pageset set;

	(void)state;
	assert_int_equal(pageset_init(&set, PAGES), 0);
	for (int step = 0; step < 3000; step++) {
		uint64_t first = below(4) ? below(PAGES) : below(PAGES / 64) * 64;
		uint64_t count = min_u64(below(1U << below(14)), PAGES - first);
		bool add = below(2);

		(add ? pageset_add : pageset_remove)(&set, first, count);
		memset(flags + first, add, count);
		if (!below(10))
			add_random_bitmap(&set);
		if (!below(50)) {
			pageset_clear(&set);
			memset(flags, 0, sizeof(flags));
		}
		check(&set);
	}
	pageset_fini(&set);
}

static void a_run_may_end_at_the_last_page_of_the_largest_disk(void **state)
{
	const uint64_t pages = 1024 * GIB / PAGE_BYTES;
	struct page_run run = {0};
	struct pageset set;

	(void)state;
	assert_int_equal(pageset_init(&set, pages), 0);
	pageset_add(&set, pages - 65, 65);
	assert_true(pageset_next(&set, &run));
	assert_int_equal(run.first, pages - 65);
	assert_int_equal(run.count, 65);
	assert_false(pageset_next(&set, &run));
	pageset_fini(&set);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(random_changes_match_an_array_of_flags),
		cmocka_unit_test(a_run_may_end_at_the_last_page_of_the_largest_disk),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
