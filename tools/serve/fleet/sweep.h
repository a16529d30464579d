/* Clearing away the sandboxes that nobody will ask about again. */
#pragma once

#include "tools/serve/server.h"

/* Starts the thread by which this host takes its turns. */
MUST_CHECK int sweep_start(struct server *server, struct err *err);
