/* What the list of one server and the list of a fleet share. */
#pragma once

#include "tools/serve/hosted.h"

struct list_filter {
	struct exchange *exchange;
	bool is_paged, running, paused, ascending;
	uint64_t after_ns, limit, token_ns;
	const char *template, *token_id;
	json_t *metadata;
};

/*
 * While a page is gathered, each of its sandboxes has this member, by which it is sorted, and it
 * has one more than the limit if another page follows.
 */
#define LIST_ORDER_MEMBER "createdNs"

struct list_page {
	json_t *sandboxes;
	char token[24 + SANDBOX_ID_BYTES]; /* where to go on, even if it is not full; or "" */
};

bool list_follows_token(const struct list_filter *filter, uint64_t created_ns, const char *id);
/* Each gives what goes into a page, or NULL if the filter leaves it out. */
json_t *list_entry(const struct list_filter *filter, struct hosted *sandbox,
		   const struct sandbox_info *info);
json_t *list_own_entry(const struct list_filter *filter, struct hosted *sandbox);
/* Adds those of this host's table. */
void list_own(const struct list_filter *filter, struct list_page *page);
void list_set_token(struct list_page *page, uint64_t created_ns, const char *id);

/* fleet/listing.c */
MUST_CHECK int list_fleet(const struct list_filter *filter, struct list_page *page,
			  struct err *err);
