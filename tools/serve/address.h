/* Where the server listens, and how clients are told of it. */
#pragma once

#include "tools/serve/settings.h"

/* Returns the socket, fills in the server's URL and domain, and leaves those in the store. */
MUST_CHECK int address_listen(struct settings *settings, struct err *err);
/* For --print-env: those of the options if any is given, or else of the latest server. */
MUST_CHECK int address_recall(struct settings *settings, struct err *err);
