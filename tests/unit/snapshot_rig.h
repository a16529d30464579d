/* Both halves of a snapshot chain in one process, on a real store, beside a plain model. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "snapshot/chain.h"
#include "snapshot/sandbox_dir.h"

#define RIG_MEMORY_PAGES (MIN_MEMORY / PAGE_BYTES)
#define RIG_HIGH_PAGE (RIG_MEMORY_PAGES / 2) /* the first one of the region at 4 GiB */
#define RIG_DISK_PAGES 2048

extern struct store rig_store;
extern struct err rig_err;
/* New machines act as on a host with pages this many times 4 KiB. */
extern uint64_t rig_grain;

#define assert_ok(call)                                                                            \
	do {                                                                                       \
		if ((call) < 0)                                                                    \
			fail_msg("%s: %s", #call, rig_err.text);                                   \
	} while (0)

/* A stamp for each page, from which all of its bytes follow. 0 is a page of zeros. */
struct model {
	uint32_t memory[RIG_MEMORY_PAGES], disk[RIG_DISK_PAGES];
};

struct rig {
	char id[SANDBOX_ID_BYTES];
	int folder, spare;
	struct ram ram;
	struct chain chain;
	struct live live;
	struct model model;
};

/* cmocka fixtures: an empty store in a temporary folder. */
int rig_open_store(void **state);
int rig_remove_store(void **state);
#define RIG_TEST(test) cmocka_unit_test_setup_teardown(test, rig_open_store, rig_remove_store)

size_t rig_count_files(const char *folder);
void rig_collect(void);

/* A machine of zeros that has never run. */
struct rig *rig_boot(void);
/* Leaves rig->model for the caller to fill in. Returns a negative errno, and NULL, on failure. */
int rig_try_restore(struct rig **rig, const char *path);
struct rig *rig_restore(const char *path, const struct model *model);
void rig_destroy(struct rig *rig);

/* Consecutive pages get consecutive stamps, unless `stamp` is 0. */
void rig_write(struct rig *rig, enum space space, struct page_run pages, uint32_t stamp);
/* What the balloon does to memory, and a discard to the disk. */
void rig_release(struct rig *rig, enum space space, struct page_run pages);

/* Makes the next checkpoint's file ahead of time, and fills up to `slices` more of it. */
void rig_prepare_spare(struct rig *rig, unsigned slices);
/* `name` may be NULL. After a failure, the machine runs on as the keeper would have it. */
int rig_checkpoint(struct rig *rig, const char *name);
void rig_seal_and_abort(struct rig *rig);
void rig_rollback(struct rig *rig, const char *path, const struct model *model);

/* These compare every byte of memory and disk with the model. */
void rig_check(struct rig *rig);
void rig_check_snapshot(const char *name, const struct model *model);

/* Returns a descriptor, at the start of the export. */
int rig_export(const char *name);
int rig_import(int fd, const char *name);
void rig_remove_snapshot(const char *name);
