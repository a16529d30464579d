/* Checking the parameters of a request's query. An unknown one is refused, never ignored. */
#pragma once

#include "tools/serve/exchange.h"

/* A table of these ends with one that has no name. */
struct query_parameter {
	const char *name;
	uint64_t *count; /* set if it is given; NULL for a text, which exchange_query reads */
};

MUST_CHECK int query_check(struct exchange *exchange, const struct query_parameter *known);
