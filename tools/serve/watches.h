/* The handlers for watching a directory: as a stream, or as a watcher that is polled. */
#pragma once

#include "tools/serve/exchange.h"

int watch_stream(struct exchange *exchange);

int watcher_create(struct exchange *exchange);
int watcher_poll(struct exchange *exchange);
int watcher_remove(struct exchange *exchange);
