/* Keeping the network of a sandbox in step with its record, and with the operator's rules. */
#pragma once

#include "tools/serve/hosted.h"

/* `request` has passed egress_check. -EHOSTDOWN if the sandbox is paused. */
MUST_CHECK int egress_replace(struct hosted *sandbox, json_t *request, struct err *err);
/*
 * Gives it what its record comes to under the operator's present rules, and ends any change that a
 * crash cut short.
 */
MUST_CHECK int egress_review(struct hosted *sandbox, struct err *err);
/* The same for each, before the first request. */
MUST_CHECK int egress_review_all(struct err *err);
