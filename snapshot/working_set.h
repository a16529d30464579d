/*
 * The pages that a guest is expected to touch between its restore and its first result. A restore
 * populates them in bulk, which costs far less than a fault for each. It is only a hint: a wrong
 * one costs time and memory, and changes no byte.
 */
#pragma once

#include "vmm/base/buf.h"
#include "vmm/base/pageset.h"

/* In one list, so that no snapshot can make each of its clones take much memory. */
#define WORKING_SET_MAX_PAGES 4096

/* Each list is runs of pages in rising order: a u32 first page and a u32 count, little-endian. */
struct working_set {
	/* Recorded with the template, and handed down to every snapshot that comes of it. */
	struct buf read, written;
	/* What this snapshot's first clone changed. If there is any, it stands in for `written`. */
	struct buf learned;
};

void working_set_free(struct working_set *set);
void working_set_inherit(struct working_set *child, const struct working_set *parent);
struct slice working_set_written(const struct working_set *set);

/* Adds a run at the end, which it may continue. */
void page_list_append(struct buf *list, struct page_run run);
/* Takes the first run off `rest`. */
bool page_list_next(struct slice *rest, struct page_run *run);
/* Whether it is in order, within the limit, and within a memory of `pages`. */
bool page_list_is_sound(struct slice list, uint64_t pages);
/* Appends the pages of `list` that `without` lacks. Both must be sound. */
void page_list_subtract(struct buf *out, struct slice list, struct slice without);
