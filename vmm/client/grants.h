/* What a gateway needs and no sandbox stores: the values of secrets, and the store's authority. */
#pragma once

#include "snapshot/store.h"

enum missing_secret {
	MISSING_SECRET_FAILS,
	MISSING_SECRET_WARNS, /* on stderr */
};

/* Fills `grants`, which must be empty. Free it with secrets_erase, also after a failure. */
MUST_CHECK int grants_resolve(const struct store *store, struct slice settings,
			      enum missing_secret missing, struct buf *grants, struct err *err);
