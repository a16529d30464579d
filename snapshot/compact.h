/* Rewriting a snapshot into fewer layers and longer runs, so that restoring it stays cheap. */
#pragma once

#include "snapshot/store.h"

bool content_has_many_layers(const struct content *content);
bool content_is_scattered(const struct content *content);

/*
 * If either holds, replaces the snapshot's manifest by one with the same bytes, and as durable. The
 * old layers stay until they are collected. Takes the store's lock itself.
 */
MUST_CHECK int snapshot_compact(struct store *store, uint64_t id, struct err *err);
