/* E2B's `rules`, which set headers in a sandbox's requests. */
#pragma once

#include "tools/serve/program.h"

/*
 * Checks network.rules, and moves their values to the member `headers` of the request, an array of
 * {host, name, value, variable}. That leaves `network` fit to be shown.
 */
MUST_CHECK int egress_headers_take(struct exchange *exchange, json_t *request);
/* Appends what --header takes for each of a record's. */
void egress_headers_specs(json_t *record, struct word_list *specs);
