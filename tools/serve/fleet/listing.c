/* A page of the fleet's list: from the hosts for those that run, and else from the roster. */
#include <stdlib.h>

#include "tools/remote/parallel.h"
#include "tools/serve/fleet/canvass.h"
#include "tools/serve/fleet/roster.h"
#include "tools/serve/fleet/sealed.h"
#include "tools/serve/sandbox_list.h"
#include "tools/serve/shape.h"

/* The deeds that one request may read. */
#define MOST_SCANNED 1000

struct gathering {
	const struct list_filter *filter;
	struct list_page *page;
	bool has_failed;
};

static int compare_entries(const void *a, const void *b, void *filter)
{
	const json_t *first = *(json_t *const *)a, *second = *(json_t *const *)b;
	uint64_t first_ns = count_member(first, LIST_ORDER_MEMBER, 0);
	uint64_t second_ns = count_member(second, LIST_ORDER_MEMBER, 0);
	int order = (first_ns > second_ns) - (first_ns < second_ns)
			    ?: strcmp(text_member(first, "sandboxID") ?: "",
				      text_member(second, "sandboxID") ?: "");

	return ((const struct list_filter *)filter)->ascending ? order : -order;
}

/* One that has moved meanwhile may have been given by two hosts. */
static void sort_and_trim(struct gathering *gathering)
{
	struct list_filter *filter = (struct list_filter *)gathering->filter;
	json_auto_t *all = gathering->page->sandboxes;
	size_t count = json_array_size(all);
	json_t **entry = calloc(count + 1, sizeof(void *)), *kept = json_array();

	gathering->page->sandboxes = kept;
	if (!entry) {
		gathering->has_failed = true;
		return;
	}
	for (size_t i = 0; i < count; i++)
		entry[i] = json_array_get(all, i);
	qsort_r(entry, count, sizeof(void *), compare_entries, filter);
	for (size_t i = 0; i < count && json_array_size(kept) <= filter->limit; i++)
		if (!i || compare_entries(&entry[i - 1], &entry[i], filter))
			gathering->has_failed |= json_array_append(kept, entry[i]) != 0;
	free(entry);
}

static void take_share(void *context, const struct fleet_host *host, json_t *share)
{
	struct gathering *gathering = context;

	(void)host;
	gathering->has_failed |= json_array_extend(gathering->page->sandboxes, share) != 0;
	if (gathering->filter->is_paged)
		sort_and_trim(gathering);
}

static bool ask_hosts(const struct list_filter *filter, struct list_page *page, struct err *err)
{
	struct gathering gathering = {filter, page, false};

	list_own(filter, page);

	int rc = canvass(filter->exchange, take_share, &gathering, err);

	sort_and_trim(&gathering);
	return !rc && !gathering.has_failed;
}

struct scan {
	const struct list_filter *filter;
	size_t count, done;
	bool has_more;
	struct roster_entry entry[MOST_SCANNED];
	json_t *found[MOST_SCANNED];
};

static int note_entry(void *context, const struct roster_entry *entry)
{
	struct scan *scan = context;

	if (entry->created_ns < scan->filter->after_ns)
		return 1;
	if (!list_follows_token(scan->filter, entry->created_ns, entry->id))
		return 0;
	scan->entry[scan->count++] = *entry;
	/* Without waiting to see, which would often cost another page of keys. */
	return scan->has_more = scan->count == MOST_SCANNED;
}

static int read_entry(void *context, size_t index, struct err *err)
{
	struct scan *scan = context;
	const struct roster_entry *entry = &scan->entry[scan->done + index];
	json_t **found = &scan->found[scan->done + index];
	struct hosted *own = hosted_look_up(entry->id);
	SCOPED_DEED deed = {0};

	if (own) {
		*found = list_own_entry(scan->filter, own);

		bool is_settled = *found || !own->has_left;

		hosted_release(own);
		if (is_settled)
			return 0;
	}

	int rc = roster_look_up(scan->filter->exchange->server, entry, &deed, err);

	if (rc == -EBADMSG)
		err_report(err);
	if (rc == -ENOENT || rc == -EBADMSG)
		return 0;
	/* If it is too soon to say whether its host is lost, its deed stands. */
	if (rc && rc != -EAGAIN)
		return rc;
	if (deed.owner[0] || deed.was_pushed)
		*found = list_entry(scan->filter, deed.sandbox, &deed.info);
	return 0;
}

/* Reads as many as the page lacks, and more at a time the more the filter has left out. */
static int read_entries(struct scan *scan, struct list_page *page, struct err *err)
{
	uint64_t limit = scan->filter->limit;
	int rc = 0;

	for (size_t have = 0; !rc && have <= limit && scan->done < scan->count;
	     have = json_array_size(page->sandboxes)) {
		size_t lacking = min_u64(limit - have, MOST_SCANNED) + 1;
		size_t batch =
			min_u64(max_u64(lacking, scan->done - have), scan->count - scan->done);

		rc = parallel_each(batch, BUCKET_THREADS, read_entry, scan, err);
		for (; batch; batch--, scan->done++)
			if (scan->found[scan->done] &&
			    json_array_append_new(page->sandboxes, scan->found[scan->done]))
				rc = err_sys(err, ENOMEM, "cannot list the sandboxes");
	}
	return rc;
}

static int scan_roster(const struct list_filter *filter, struct list_page *page, struct err *err)
{
	struct scan scan = {.filter = filter};
	uint64_t from_ns = filter->ascending  ? max_u64(filter->token_ns, filter->after_ns)
			   : filter->token_id ? filter->token_ns
					      : UINT64_MAX;
	struct err cause;
	int rc = roster_walk(filter->exchange->tenant->name, filter->ascending, from_ns, note_entry,
			     &scan, &cause);

	/* It has no way to say that it is not whole. `err` names the host that did not answer. */
	if (scan.has_more && !filter->is_paged)
		return -EHOSTUNREACH;
	if (rc < 0 || (rc = read_entries(&scan, page, &cause))) {
		*err = cause;
		return rc;
	}
	if (scan.has_more)
		list_set_token(page, scan.entry[scan.done - 1].created_ns,
			       scan.entry[scan.done - 1].id);
	return 0;
}

int list_fleet(const struct list_filter *filter, struct list_page *page, struct err *err)
{
	if (!filter->paused && ask_hosts(filter, page, err))
		return 0;
	json_array_clear(page->sandboxes);
	return scan_roster(filter, page, err);
}
