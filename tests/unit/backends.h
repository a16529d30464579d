/* Runs a group of tests once on each of the loop's back ends. */
#pragma once

#include "vmm/base/loop.h"

struct CMUnitTest;

/* On the back end whose turn it is. */
struct loop *test_loop_create(unsigned entries);

/* Returns the exit status: that of a skip if all went well but this host has no io_uring. */
int run_on_backends(const struct CMUnitTest *tests, size_t count);
