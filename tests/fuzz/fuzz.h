/*
 * What every fuzz target shares. An input is a record of fields (vmm/base/fields.h), which stand
 * for the steps of a script or the frames of a stream, so that mutate.c can keep lengths right.
 */
#pragma once

#include <stdlib.h>

#include "vmm/base/fd.h"
#include "vmm/base/frame.h"

/* Each target defines these two. The second calls seed_add. */
void fuzz_one(struct slice input);
void fuzz_seeds(void);

/* Empties `seed`. */
void seed_add(struct buf *seed);

/* A failure is a finding, and the stack trace shows where. */
#define check(condition) ((condition) ? (void)0 : abort())

/* Takes a little-endian integer off `rest`. Missing bytes read as zeros. */
uint64_t take(struct slice *rest, size_t bytes);
void append(struct buf *out, uint64_t value, size_t bytes);

/* Puts what is written in the following statement or block into a field. */
#define IN_FIELD(out, tag)                                                                         \
	for (size_t begun_##tag = put_begin(out, tag) + 1; begun_##tag;                            \
	     put_end(out, begun_##tag - 1), begun_##tag = 0)

/* Each field becomes a frame whose type is its tag, except that this tag gives bare bytes. */
#define UNFRAMED 0
void frames_of(struct slice record, struct buf *out);

void socket_pair(int pair[2]);
/* Neither waits. The first drops what does not fit; the second takes a NULL `out`. */
void send_some(int socket, struct slice bytes);
void receive_all(int socket, struct buf *out);

/* scratch.c: a folder to write in. From the first call on, Landlock forbids writing elsewhere. */
const char *scratch_folder(void);
/* Removes what is in a folder, and returns how many entries it had. */
size_t empty_folder(int dir, const char *path);
/* Where libFuzzer keeps its corpus and findings, or NULL. */
extern const char *fuzz_folder;
