/* Guest RAM and the bus. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <sys/mman.h>

#include "vmm/base/fd.h"
#include "vmm/hw/bus.h"
#include "vmm/hw/ram.h"

#define LOW_END (3 * GIB)
#define HIGH_START (4 * GIB)
#define HIGH_END (5 * GIB)

static struct ram ram;

static int set_up(void **state)
{
	const struct ram_layout layout = {2,
					  {{{0}, LOW_END}, {{HIGH_START}, HIGH_END - HIGH_START}}};
	struct err err;

	(void)state;
	return ram_init(&ram, &layout, &err);
}

static int tear_down(void **state)
{
	(void)state;
	ram_fini(&ram);
	return 0;
}

static void *at(uint64_t address, uint64_t len)
{
	return ram_at(&ram, (struct gpa){address}, len);
}

static void ranges_may_reach_the_last_byte_of_a_region(void **state)
{
	(void)state;
	assert_ptr_equal(at(0, LOW_END), ram.host);
	assert_ptr_equal(at(LOW_END - 1, 1), ram.host + LOW_END - 1);
	assert_ptr_equal(at(HIGH_START, HIGH_END - HIGH_START), ram.host + LOW_END);
	assert_ptr_equal(at(HIGH_END - 1, 1), ram.host + ram.size - 1);
}

static void ranges_that_wrap_or_touch_a_gap_are_refused(void **state)
{
	const uint64_t ranges[][2] = {
		{LOW_END - 1, 2}, {LOW_END, 1},      {HIGH_START - 1, 2},
		{0, HIGH_END},    {HIGH_END - 1, 2}, {HIGH_END, 1},
		{1, UINT64_MAX},  {UINT64_MAX, 2},   {HIGH_START, -HIGH_START}};
	uint8_t bytes[2];

	(void)state;
	for (size_t i = 0; i < ARRAY_LEN(ranges); i++)
		assert_null(at(ranges[i][0], ranges[i][1]));
	assert_int_equal(ram_read(&ram, (struct gpa){LOW_END - 1}, bytes, 2), -EFAULT);
	assert_int_equal(ram_write(&ram, (struct gpa){LOW_END - 1}, "ab", 2), -EFAULT);
	assert_false(pageset_next(&ram.dirty, &(struct page_run){0}));
}

static void a_write_dirties_exactly_the_pages_that_it_touches(void **state)
{
	const struct gpa address = {HIGH_START + 64 * PAGE_BYTES - 1};
	struct page_run run = {0};
	char bytes[2];

	(void)state;
	ram_mark_dirty(&ram, ram.host, 0);
	assert_int_equal(ram_write(&ram, address, "ab", 2), 0);
	assert_int_equal(ram_read(&ram, address, bytes, 2), 0);
	assert_memory_equal(bytes, "ab", 2);
	assert_true(pageset_next(&ram.dirty, &run));
	assert_int_equal(run.first, LOW_END / PAGE_BYTES + 63);
	assert_int_equal(run.count, 2);
	assert_false(pageset_next(&ram.dirty, &run));
}

static void remapped_pages_are_private_and_can_become_zeros(void **state)
{
	SCOPED_FD file = memfd_create("layer", MFD_CLOEXEC);
	uint8_t *page = ram.host + 5 * PAGE_BYTES, byte;

	(void)state;
	assert_int_equal(fd_pwrite_all(file, "f", 1, PAGE_BYTES), 0);
	assert_int_equal(ram_remap(&ram, (struct page_run){5, 1}, file, 1), 0);
	assert_int_equal(*page, 'f');
	*page = 'g';
	assert_int_equal(fd_pread_all(file, &byte, 1, PAGE_BYTES), 0);
	assert_int_equal(byte, 'f');
	assert_int_equal(ram_remap(&ram, (struct page_run){5, 1}, -1, 0), 0);
	assert_int_equal(*page, 0);
}

static void record_access(void *last, struct bus_access *access)
{
	*(struct bus_access *)last = *access;
	access->value = 0x0807060504030201;
}

static void the_bus_routes_only_accesses_that_fit_a_device(void **state)
{
	struct bus_access last = {0};
	struct bus bus = {0};
	uint8_t data[4] = {0xaa, 0xbb};

	(void)state;
	assert_int_equal(bus_attach(&bus, (struct bus_range){100, 8, record_access, &last}), 0);
	bus_dispatch(&bus, 106, data, 2, true);
	assert_true(last.write && last.offset == 6 && last.width == 2 && last.value == 0xbbaa);
	bus_dispatch(&bus, 100, data, 3, false);
	assert_true(!last.write && !last.value);
	assert_memory_equal(data, "\1\2\3\0", 4);

	const uint64_t misses[] = {99, 105, 108, UINT64_MAX};

	for (size_t i = 0; i < ARRAY_LEN(misses); i++) {
		memset(data, 0, sizeof(data));
		bus_dispatch(&bus, misses[i], data, 4, false);
		assert_int_equal(load_le32(data), UINT32_MAX);
	}
}

static void the_bus_refuses_overlaps_and_too_many_devices(void **state)
{
	struct bus bus = {0};

	(void)state;
	assert_int_equal(bus_attach(&bus, (struct bus_range){.start = 8, .size = 8}), 0);
	assert_int_equal(bus_attach(&bus, (struct bus_range){.start = 15, .size = 8}), -EEXIST);
	assert_int_equal(bus_attach(&bus, (struct bus_range){.start = 0, .size = 99}), -EEXIST);
	for (uint64_t i = 2; i <= BUS_MAX_RANGES; i++)
		assert_int_equal(bus_attach(&bus, (struct bus_range){.start = 8 * i, .size = 8}),
				 0);
	assert_int_equal(bus_attach(&bus, (struct bus_range){.start = 0, .size = 8}), -ENOSPC);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(ranges_may_reach_the_last_byte_of_a_region),
		TEST(ranges_that_wrap_or_touch_a_gap_are_refused),
		TEST(a_write_dirties_exactly_the_pages_that_it_touches),
		TEST(remapped_pages_are_private_and_can_become_zeros),
		cmocka_unit_test(the_bus_routes_only_accesses_that_fit_a_device),
		cmocka_unit_test(the_bus_refuses_overlaps_and_too_many_devices),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
