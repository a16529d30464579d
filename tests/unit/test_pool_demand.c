/* How a pool's size follows demand. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "vmm/client/pool_demand.h"

static void occasional_claims_leave_it_at_its_minimum(void **state)
{
	struct pool_demand demand = {0};

	(void)state;
	demand_resize(&demand, 1, 8);
	for (uint64_t second = 1; second < 20; second++)
		demand_note_claim(&demand, 0, second * NS_PER_S);
	assert_int_equal(demand.target, 1);
	assert_int_equal(demand.pressed_until, 0);
}

static void a_burst_grows_it_before_anyone_misses(void **state)
{
	struct pool_demand demand = {0};

	(void)state;
	demand_resize(&demand, 4, 8);
	for (uint64_t left = 4, now = NS_PER_S; left--; now += NS_PER_MS) {
		demand_note_claim(&demand, left, now);
		assert_int_equal(demand.pressed_until > now, left < 2);
	}
	assert_int_equal(demand.target, 6);
}

static void misses_grow_it_to_its_maximum_and_idleness_shrinks_it(void **state)
{
	struct pool_demand demand = {0};

	(void)state;
	demand_resize(&demand, 2, 10);
	for (int i = 0; i < 50; i++)
		demand_note_miss(&demand, NS_PER_S);
	demand_shrink_if_due(&demand, 2 * NS_PER_S);
	assert_int_equal(demand.target, 10);
	for (uint64_t surplus = 8; surplus;) {
		surplus /= 2;
		demand_shrink_if_due(&demand, demand.shrink_due);
		assert_int_equal(demand.target, 2 + surplus);
	}
	assert_int_equal(demand.shrink_due, 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(occasional_claims_leave_it_at_its_minimum),
		cmocka_unit_test(a_burst_grows_it_before_anyone_misses),
		cmocka_unit_test(misses_grow_it_to_its_maximum_and_idleness_shrinks_it),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
