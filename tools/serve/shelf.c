#include "tools/serve/shelf.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "tools/serve/fleet/shelves.h"
#include "tools/serve/shape.h"
#include "tools/serve/shelf_store.h"
#include "vmm/base/text.h"

/* Builds that were never started, or failed, take no quota. The oldest of them make way. */
#define MAX_IDLE_BUILDS 64

const char *const version_state_names[] = {"waiting", "building", "ready", "error", NULL};

static struct {
	pthread_mutex_t lock;
	struct shelf *first;
} shelves = {.lock = PTHREAD_MUTEX_INITIALIZER};

struct shelf *shelf_of(struct server *server, struct tenant *tenant)
{
	SCOPED_LOCK(&shelves.lock);
	struct shelf *shelf = shelves.first;

	while (shelf && shelf->tenant != tenant)
		shelf = shelf->next;
	if (shelf || !(shelf = malloc(sizeof(*shelf))))
		return shelf;
	*shelf = (struct shelf){server, tenant, PTHREAD_MUTEX_INITIALIZER, .next = shelves.first,
				.turn.lock = PTHREAD_MUTEX_INITIALIZER};
	TAILQ_INIT(&shelf->versions);
	return shelves.first = shelf;
}

struct shelf *shelf_first(void)
{
	SCOPED_LOCK(&shelves.lock);

	return shelves.first;
}

int shelf_begin(struct exchange *exchange)
{
	struct err err;

	if (!(exchange->state = shelf_of(exchange->server, exchange->tenant)))
		return -ENOMEM;

	int rc = shelf_refresh(exchange->state, &err);

	return rc ? refuse_err(exchange, rc, &err) : 0;
}

static bool read_word(const char *text, size_t len, char word[LABEL_BYTES])
{
	if (!len || len >= LABEL_BYTES)
		return false;
	for (size_t i = 0; i < len; i++) {
		if (!isalnum((unsigned char)text[i]) && !strchr("-_.", text[i]))
			return false;
		word[i] = (char)tolower((unsigned char)text[i]);
	}
	word[len] = '\0';
	return true;
}

bool label_parse_tag(const char *text, char tag[LABEL_BYTES])
{
	return read_word(text, strlen(text), tag);
}

bool label_parse(const struct tenant *tenant, const char *text, struct label *label)
{
	size_t len = strlen(tenant->name);

	if (!strncmp(text, tenant->name, len) && text[len] == '/')
		text += len + 1;
	len = strcspn(text, ":");
	label->tag[0] = '\0';
	return read_word(text, len, label->name) &&
	       (!text[len] || label_parse_tag(text + len + 1, label->tag));
}

bool version_is_of(const struct version *version, const char *name_or_id)
{
	return *name_or_id &&
	       (!strcmp(version->name, name_or_id) || !strcmp(version->template_id, name_or_id));
}

struct version *shelf_find_template(struct shelf *shelf, const char *name_or_id)
{
	EACH_VERSION (version, shelf)
		if (version_is_of(version, name_or_id))
			return version;
	return NULL;
}

struct version *shelf_find_id(struct shelf *shelf, const char *id)
{
	EACH_VERSION (version, shelf)
		if (!strcmp(version->id, id))
			return version;
	return NULL;
}

struct version *shelf_find(struct shelf *shelf, const struct label *label)
{
	const char *tag = label->tag[0] ? label->tag : DEFAULT_TAG;

	EACH_VERSION (version, shelf)
		if (version->state == VERSION_READY && version_is_of(version, label->name) &&
		    (json_object_get(version_tags(version), tag) || !strcmp(version->id, tag)))
			return version;
	return NULL;
}

struct version *shelf_insert(struct shelf *shelf, const char *id, json_t *record)
{
	const char *template_id = text_member(record, "templateID");
	const char *name = text_member(record, "name");
	struct version *version = calloc(1, sizeof(*version)), *older;

	if (!version || !template_id || !name || text_copy(version->id, sizeof(version->id), id) ||
	    text_copy(version->template_id, sizeof(version->template_id), template_id) ||
	    text_copy(version->name, sizeof(version->name), name)) {
		free(version);
		return NULL;
	}
	snprintf(version->stored, sizeof(version->stored), SHELF_PREFIX "%s+%s",
		 shelf->tenant->name, id);
	version->shelf = shelf;
	version->is_snapshot = flag_member(record, "isSnapshot");
	version->created_ns = count_member(record, "createdNs", 0);
	version->record = json_incref(record);
	version->references = 1;
	pthread_mutex_init(&version->turn.lock, NULL);
	TAILQ_FOREACH (older, &shelf->versions, links)
		if (older->created_ns < version->created_ns)
			break;
	if (older)
		TAILQ_INSERT_BEFORE(older, version, links);
	else
		TAILQ_INSERT_TAIL(&shelf->versions, version, links);
	return version;
}

int version_read_state(struct version *version)
{
	for (enum version_state state = 0; version_state_names[state]; state++) {
		if (is_text_member(version->record, "state", version_state_names[state])) {
			version->state = state;
			return 0;
		}
	}
	return -EBADMSG;
}

static void make_uuid(char id[VERSION_ID_BYTES])
{
	random_hex(id, VERSION_ID_BYTES - 1);
	id[8] = id[13] = id[18] = id[23] = '-';
	id[14] = '4';
	id[19] = '8';
}

static void drop_idle_builds(struct shelf *shelf)
{
	size_t idle = 0;

	EACH_VERSION (version, shelf)
		if ((version->state == VERSION_WAITING || version->state == VERSION_FAILED) &&
		    ++idle >= MAX_IDLE_BUILDS)
			version_remove(version);
}

struct version *shelf_add(struct shelf *shelf, const char *name, bool is_snapshot, json_t *record)
{
	json_auto_t *owned = record;
	char id[VERSION_ID_BYTES], template_id[sizeof((struct version){0}.template_id)];

	if (!is_snapshot)
		drop_idle_builds(shelf);

	const struct version *sibling = shelf_find_template(shelf, name);
	const struct version *newest = TAILQ_FIRST(&shelf->versions);
	/* No two are equal, so it orders them and names the end of a page. */
	uint64_t now = max_u64(clock_ns(CLOCK_REALTIME), newest ? newest->created_ns + 1 : 0);

	make_uuid(id);
	random_hex(template_id, sizeof(template_id) - 1);
	if (json_object_update_new(
		    owned, json_pack("{s:s, s:s, s:s, s:b, s:o}", "tenant", shelf->tenant->name,
				     "templateID", sibling ? sibling->template_id : template_id,
				     "name", sibling ? sibling->name : name, "isSnapshot",
				     is_snapshot, "createdNs", json_count(now))))
		return NULL;
	return shelf_insert(shelf, id, owned);
}

static bool is_ready_sibling(const struct version *other, const struct version *version)
{
	return other != version && other->state == VERSION_READY &&
	       !strcmp(other->template_id, version->template_id);
}

static size_t count_shared(json_t *tags, json_t *others)
{
	size_t count = 0;

	for (void *at = json_object_iter(tags); at; at = json_object_iter_next(tags, at))
		count += json_object_get(others, json_object_iter_key(at)) != NULL;
	return count;
}

int version_check_room(const struct version *version, struct err *err)
{
	uint64_t most = version->shelf->tenant->quota[QUOTA_SNAPSHOTS], used = 0;

	EACH_VERSION (other, version->shelf) {
		json_t *tags = version_tags(other);
		bool is_replaced =
			is_ready_sibling(other, version) &&
			count_shared(tags, version_tags(version)) == json_object_size(tags);

		used += (other->state == VERSION_READY || other->state == VERSION_BUILDING) &&
			!is_replaced;
	}
	return used < most ? 0
			   : err_set(err, EAGAIN,
				     "this key may have %" PRIu64
				     " snapshots and templates (delete one)",
				     most);
}

int version_save(struct version *version, enum version_state state, json_t *changes,
		 struct err *err)
{
	json_auto_t *owned = changes, *record = json_copy(version->record);

	if (version->is_removed)
		return err_set(err, ENOENT, "it was deleted meanwhile");
	if ((owned && json_object_update(record, owned)) ||
	    json_object_set_new(record, "state", json_string(version_state_names[state])))
		return err_sys(err, ENOMEM, "cannot save the template");

	int rc = version->shelf->is_draft ? 0 : shelf_store_save(version, record, err);

	if (rc)
		return rc;
	json_decref(version->record);
	version->record = json_incref(record);
	version->state = state;
	return 0;
}

int version_untag(struct version *version, json_t *tags, struct err *err)
{
	size_t count = count_shared(version_tags(version), tags);

	if (!count)
		return 0;
	if (count == json_object_size(version_tags(version))) {
		version_remove(version);
		return 0;
	}

	json_auto_t *kept = json_copy(version_tags(version)), *changes = json_object();

	for (void *at = json_object_iter(tags); at; at = json_object_iter_next(tags, at))
		json_object_del(kept, json_object_iter_key(at));
	if (json_object_set(changes, "tags", kept))
		return err_sys(err, ENOMEM, "cannot save the template");
	return version_save(version, version->state, json_incref(changes), err);
}

void version_take_tags(struct version *version)
{
	EACH_VERSION (other, version->shelf) {
		if (!is_ready_sibling(other, version))
			continue;

		json_auto_t *later = json_object();
		const char *tag;
		json_t *given;
		struct err err;

		json_object_foreach (version_tags(version), tag, given)
			if (count_member(version_tags(other), tag, 0) <
			    (uint64_t)json_integer_value(given))
				json_object_set(later, tag, given);
		if (version_untag(other, later, &err))
			err_report(&err); /* the next start tries again */
	}
}

/* Later than any that it may take over, even if the clock has gone back. */
static uint64_t next_tag_time(const struct version *version)
{
	uint64_t now = clock_ns(CLOCK_REALTIME);
	const char *tag;
	json_t *given;

	EACH_VERSION (other, version->shelf)
		if (is_ready_sibling(other, version))
			json_object_foreach (version_tags(other), tag, given)
				now = max_u64(now, (uint64_t)json_integer_value(given) + 1);
	return now;
}

int version_publish(struct version *version, json_t *more_tags, json_t *changes, struct err *err)
{
	json_auto_t *all = changes ? changes : json_object();
	json_auto_t *tags = json_copy(version_tags(version));
	json_auto_t *now = json_count(next_tag_time(version));
	json_t *given = more_tags ? more_tags : version_tags(version);
	int rc = json_object_set(all, "tags", tags);

	for (void *at = json_object_iter(given); at; at = json_object_iter_next(given, at))
		rc |= json_object_set(tags, json_object_iter_key(at), now);
	if (rc || (!more_tags && json_object_set(all, "finishedNs", now)))
		return err_sys(err, ENOMEM, "cannot save the template");
	if (json_object_size(tags) > MAX_TAGS)
		return err_set(err, EINVAL, "a build may have %d tags", MAX_TAGS);
	if (!(rc = version_save(version, VERSION_READY, json_incref(all), err)))
		version_take_tags(version);
	return rc;
}

struct version *version_hold(struct version *version)
{
	version->references++;
	return version;
}

void version_free(struct version *version)
{
	json_decref(version->record);
	json_decref(version->log);
	free(version->turn.failure);
	free(version);
}

static void drop_reference(struct version *version)
{
	if (--version->references)
		return;
	if (!version->shelf->is_draft)
		shelf_store_discard(version);
	version_free(version);
}

void version_remove(struct version *version)
{
	if (version->is_removed)
		return;
	version->is_removed = true;
	TAILQ_REMOVE(&version->shelf->versions, version, links);
	if (!version->shelf->is_draft)
		record_remove(version->shelf->server, VERSIONS_FOLDER, version->id);
	drop_reference(version);
}

void version_release(struct version *version)
{
	SCOPED_LOCK(&version->shelf->lock);

	drop_reference(version);
}
