/*
 * The one codec, for protocols and stored state alike. A record is a run of fields:
 *
 *     u16 tag, u32 length, value       all little-endian
 *
 * A value is an integer (8 bytes), a string (with one final NUL), bytes, or a nested record.
 * A list is a repeated tag. Tags are never renumbered or reused.
 */
#pragma once

#include "vmm/base/buf.h"

#define FIELD_HEADER_BYTES 6

void put_bytes(struct buf *out, uint16_t tag, const void *data, size_t len);
void put_u64(struct buf *out, uint16_t tag, uint64_t value);
/* Writes nothing for NULL. */
void put_str(struct buf *out, uint16_t tag, const char *text);
/* What is appended between these two calls becomes the value. */
size_t put_begin(struct buf *out, uint16_t tag);
void put_end(struct buf *out, size_t begun);

struct field {
	uint16_t tag;
	struct slice value;
};

/*
 * A reader over untrusted bytes, which it borrows. A getter that meets a missing or malformed
 * field returns a harmless value and sets `bad`, so a parser checks once, before it acts.
 */
struct fields {
	struct slice all;
	bool bad;
};

/* Checks the framing. A malformed record reads as empty and bad. */
struct fields fields_of(struct slice record);
/* Takes the first field off `rest`; false at the end, or at a malformed field. */
bool field_next(struct slice *rest, struct field *field);
/* The same, skipping fields with other tags: this is how a list is read. */
bool field_next_tagged(struct slice *rest, uint16_t tag, struct slice *value);

bool has_field(const struct fields *in, uint16_t tag);
struct slice get_bytes(struct fields *in, uint16_t tag);
/* Copies a value that must be exactly `len` bytes long. */
void get_exact(struct fields *in, uint16_t tag, void *to, size_t len);
uint64_t get_u64(struct fields *in, uint16_t tag);
uint64_t get_u64_or(struct fields *in, uint16_t tag, uint64_t fallback);
/* A required integer that must not exceed `max`. */
uint64_t get_u64_max(struct fields *in, uint16_t tag, uint64_t max);
const char *get_str(struct fields *in, uint16_t tag);
const char *get_str_or(struct fields *in, uint16_t tag, const char *fallback);
/* Copies an optional string, which must fit; an absent one reads as "". */
void get_str_into(struct fields *in, uint16_t tag, char *to, size_t capacity);

/* The value as a string, or NULL if it is not one. */
const char *value_str(struct slice value);
