/*
 * JSON written straight into a buffer, for the events that every start and every command pay for.
 * Each call adds a member to the object that is open; with a NULL key, an element to the array.
 * Keys need no escaping. Values come out as those of vmm/base/json.h do: ASCII, and valid.
 */
#pragma once

#include "vmm/base/json.h"

/* `json` is the value as it is to appear. It may open an object or an array. */
void member_raw(struct buf *out, const char *key, const char *json);
void member_close(struct buf *out, char bracket);

void member_text(struct buf *out, const char *key, struct slice text);
void member_text_or_null(struct buf *out, const char *key, const char *text);
void member_count(struct buf *out, const char *key, uint64_t count);
void member_count_or_null(struct buf *out, const char *key, uint64_t count);
void member_flag(struct buf *out, const char *key, bool flag);
void member_time(struct buf *out, const char *key, uint64_t realtime_ns);
/* Adds the members of `object`, which may be NULL, and releases it. */
void members_take(struct buf *out, json_t *object);
