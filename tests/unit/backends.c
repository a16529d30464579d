#include "tests/unit/backends.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define EXIT_SKIPPED 77

static enum loop_backend backend;

struct loop *test_loop_create(unsigned entries)
{
	struct loop *loop = NULL;
	struct err err;

	if (loop_create_on(&loop, backend, entries, &err))
		fail_msg("%s", err.text);
	return loop;
}

static bool host_offers_io_uring(void)
{
	struct loop *loop;
	struct err err;
	int rc = loop_create_on(&loop, LOOP_ON_IO_URING, 1, &err);

	if (!rc)
		loop_destroy(loop);
	return rc != -ENOSYS;
}

static bool passes_on(enum loop_backend chosen, const char *name, const struct CMUnitTest *tests,
		      size_t count)
{
	backend = chosen;
	print_message("On %s:\n", name);
	return !_cmocka_run_group_tests(name, tests, count, NULL, NULL);
}

int run_on_backends(const struct CMUnitTest *tests, size_t count)
{
	bool passed = passes_on(LOOP_ON_EPOLL, "epoll", tests, count);

	if (!host_offers_io_uring())
		return passed ? EXIT_SKIPPED : 1;
	return !passes_on(LOOP_ON_IO_URING, "io_uring", tests, count) || !passed;
}
