/* The keys are roster/oldest/NAME/TIME-ID, and roster/newest/... with the bits of both inverted. */
#include "tools/serve/fleet/roster.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "tools/remote/parallel.h"
#include "tools/serve/fleet/headcount.h"
#include "tools/serve/fleet/retries.h"
#include "tools/serve/fleet/sealed.h"
#include "vmm/base/text.h"

#define NEWEST "roster/newest/"
#define OLDEST "roster/oldest/"
#define ID_MASK 0xffffffffffffULL
/* Far longer than a create may take from its entry to its deed. */
#define STALE_SECONDS 3600

_Static_assert(SANDBOX_ID_BYTES == 13, "keys spell an id with 12 digits");

struct key {
	char text[sizeof(NEWEST) + TENANT_NAME_BYTES + 17 + SANDBOX_ID_BYTES];
};

static struct key key_of(const struct roster_entry *entry, bool is_ascending)
{
	uint64_t flip = is_ascending ? 0 : UINT64_MAX, id = strtoull(entry->id, NULL, 16);
	struct key key;

	snprintf(key.text, sizeof(key.text), "%s%s/%016" PRIx64 "-%012" PRIx64,
		 is_ascending ? OLDEST : NEWEST, entry->tenant, entry->created_ns ^ flip,
		 (uint64_t)((id ^ flip) & ID_MASK));
	return key;
}

static bool parse_key(const char *key, bool is_ascending, struct roster_entry *entry)
{
	const char *name = key + strlen(NEWEST), *slash = strchr(name, '/');
	uint64_t flip = is_ascending ? 0 : UINT64_MAX;
	char *dash;

	if (!slash)
		return false;
	snprintf(entry->tenant, sizeof(entry->tenant), "%.*s", (int)(slash - name), name);
	entry->created_ns = strtoull(slash + 1, &dash, 16) ^ flip;
	if (*dash != '-')
		return false;
	snprintf(entry->id, sizeof(entry->id), "%012" PRIx64,
		 (uint64_t)((strtoull(dash + 1, NULL, 16) ^ flip) & ID_MASK));
	return !strcmp(key, key_of(entry, is_ascending).text);
}

enum change_part {
	PART_NEWEST,
	PART_OLDEST,
	PART_RETRY,
	PART_COUNT,
};

struct change {
	const struct hosted *sandbox;
	bool is_added;
	struct roster_entry entry;
};

static int change_part(void *context, size_t part, struct err *err)
{
	const struct change *change = context;
	struct key key = key_of(&change->entry, part == PART_OLDEST);

	if (part == PART_RETRY)
		return (change->is_added ? retry_note
					 : retry_forget)((struct hosted *)change->sandbox, err);
	return change->is_added
		       ? s3_put(fleet_bucket(), key.text, slice_of_str(""), NULL, NULL, err)
		       : s3_delete(fleet_bucket(), key.text, err);
}

/* At once, since a create waits for it. */
static int change_all(const struct hosted *sandbox, bool is_added, struct err *err)
{
	struct change change = {sandbox, is_added, {.created_ns = sandbox->created_ns}};

	text_copy(change.entry.tenant, sizeof(change.entry.tenant), sandbox->tenant->name);
	text_copy(change.entry.id, sizeof(change.entry.id), sandbox->id);

	int rc = parallel_each(PART_COUNT, PART_COUNT, change_part, &change, err);

	if (!rc)
		headcount_adjust(sandbox->tenant, is_added ? 1 : -1);
	return rc;
}

int roster_add(const struct hosted *sandbox, struct err *err)
{
	return change_all(sandbox, true, err);
}

int roster_remove(const struct hosted *sandbox, struct err *err)
{
	return change_all(sandbox, false, err);
}

struct walk {
	bool is_ascending;
	roster_fn *visit;
	void *context;
};

static int visit_key(void *context, const char *key, const struct s3_stamp *stamp)
{
	const struct walk *walk = context;
	struct roster_entry entry = {.age_s = stamp->age_s};

	return parse_key(key, walk->is_ascending, &entry) ? walk->visit(walk->context, &entry) : 0;
}

int roster_walk(const char *tenant, bool is_ascending, uint64_t from_ns, roster_fn *visit,
		void *context, struct err *err)
{
	struct roster_entry first = {.created_ns = from_ns};

	text_copy(first.tenant, sizeof(first.tenant), tenant);

	struct key after = key_of(&first, is_ascending), prefix = after;

	*strrchr(after.text, '-') = '\0';
	strrchr(prefix.text, '/')[1] = '\0';
	return s3_list(fleet_bucket(), prefix.text, after.text, visit_key,
		       &(struct walk){is_ascending, visit, context}, err);
}

int roster_walk_all(const struct roster_entry *after, roster_fn *visit, void *context,
		    struct err *err)
{
	struct key key = key_of(after, false);

	return s3_list(fleet_bucket(), NEWEST, after->tenant[0] ? key.text : NULL, visit_key,
		       &(struct walk){false, visit, context}, err);
}

int roster_look_up(struct server *server, const struct roster_entry *entry, struct deed *deed,
		   struct err *err)
{
	struct fleet_host owner;
	struct err ignored;
	int rc = deed_look_up(server, entry->id, deed, &owner, err);

	/* The sweep goes by the second, and so tries again. */
	if (rc == -ENOENT && entry->age_s > STALE_SECONDS &&
	    !s3_delete(fleet_bucket(), key_of(entry, true).text, &ignored))
		ignore_failure(s3_delete(fleet_bucket(), key_of(entry, false).text, &ignored));
	return rc;
}
