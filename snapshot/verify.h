/* Checking all that the store holds, and finishing flushes that were cut short. */
#pragma once

#include "snapshot/store.h"

/* Hears of each snapshot, image or sandbox that cannot be used; the message says what to do. */
typedef void damage_report_fn(void *context, const struct err *damage);

/* Drops a damaged template, since the next start makes another. `deep` reads every layer. */
MUST_CHECK int store_verify(struct store *store, bool deep, damage_report_fn *report, void *context,
			    struct err *err);
