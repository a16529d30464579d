/* The lists of pages in a working set. */
#include "snapshot/working_set.h"
#include "tests/unit/snapshot_rig.h"

#define LIST(...) list_of((const struct page_run[]){__VA_ARGS__, {0, 0}})

static struct buf list_of(const struct page_run *runs)
{
	struct buf list = {0};

	while (runs->count)
		page_list_append(&list, *runs++);
	return list;
}

static void assert_list(const struct buf *actual, struct buf expected)
{
	assert_int_equal(actual->len, expected.len);
	assert_memory_equal(actual->data, expected.data, expected.len);
	buf_free(&expected);
}

static bool is_sound(struct buf list, uint64_t pages)
{
	bool sound = page_list_is_sound(buf_slice(&list), pages);

	buf_free(&list);
	return sound;
}

static void subtracting_cuts_runs_at_either_end_and_in_the_middle(void **state)
{
	SCOPED_BUF list = LIST({0, 4}, {4, 6}, {20, 5}, {40, 2}, {50, 1});
	SCOPED_BUF without = LIST({0, 1}, {4, 2}, {9, 13}, {30, 15});
	SCOPED_BUF rest = {0};

	(void)state;
	assert_list(&list, LIST({0, 10}, {20, 5}, {40, 2}, {50, 1}));
	page_list_subtract(&rest, buf_slice(&list), buf_slice(&without));
	assert_list(&rest, LIST({1, 3}, {6, 3}, {22, 3}, {50, 1}));
}

static void a_list_must_be_in_order_in_range_and_short(void **state)
{
	static const uint8_t cut[7];

	(void)state;
	assert_true(is_sound(LIST({0, 1}, {99, 1}), 100));
	assert_true(is_sound(LIST({0, WORKING_SET_MAX_PAGES}), UINT32_MAX));
	assert_false(is_sound(LIST({99, 2}), 100));
	assert_false(is_sound(LIST({5, 2}, {6, 1}), 100));
	assert_false(is_sound(LIST({UINT32_MAX, 2}), UINT32_MAX));
	assert_false(is_sound(LIST({0, WORKING_SET_MAX_PAGES}, {9000, 1}), UINT32_MAX));
	assert_false(page_list_is_sound((struct slice){cut, sizeof(cut)}, 100));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(subtracting_cuts_runs_at_either_end_and_in_the_middle),
		cmocka_unit_test(a_list_must_be_in_order_in_range_and_short),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
