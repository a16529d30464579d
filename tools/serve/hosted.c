#include "tools/serve/hosted.h"

#include <search.h>
#include <stdlib.h>

#include "tools/serve/ended.h"
#include "tools/serve/fleet/fleet.h"
#include "tools/serve/records.h"
#include "tools/serve/shape.h"
#include "tools/serve/thread.h"
#include "vmm/base/text.h"

/* How long a paused sandbox may run once a command of vmm's has resumed it. */
#define VISIT_NS (300 * NS_PER_S)

/* A tree of ids, each the first member of its sandbox. It holds a reference to each. */
static struct {
	pthread_mutex_t lock;
	void *root;
} table = {.lock = PTHREAD_MUTEX_INITIALIZER};

static int compare_ids(const void *a, const void *b)
{
	return strcmp(a, b);
}

struct hosted *hosted_hold(struct hosted *sandbox)
{
	sandbox->references++;
	return sandbox;
}

void hosted_release(struct hosted *sandbox)
{
	if (--sandbox->references)
		return;
	json_decref(sandbox->record);
	buf_free(&sandbox->env);
	free(sandbox->samples);
	free(sandbox);
}

json_t *hosted_record(struct hosted *sandbox)
{
	SCOPED_LOCK(&sandbox->record_lock);

	return json_incref(sandbox->record);
}

static void read_times(struct hosted *sandbox, const json_t *record)
{
	uint64_t kept_s = count_member(record, "pausedRetentionSeconds", 0);
	uint64_t ends_ns = count_member(record, "endsNs", 0);
	uint64_t from_ns = max_u64(ends_ns, count_member(record, "retainedFromNs", 0));

	sandbox->ends_ns = ends_ns;
	sandbox->expires_ns = kept_s ? from_ns + kept_s * NS_PER_S : UINT64_MAX;
	/* The fleet has paused it, and its owner wants it killed when its time is up. */
	if (sandbox->server->bucket && !sandbox->auto_pause && !flag_member(record, "hasEnded"))
		sandbox->expires_ns = ends_ns;
}

void hosted_remove_record(const struct hosted *sandbox)
{
	record_remove(sandbox->server, HOSTED_FOLDER, sandbox->id);
}

static int has_left(const struct hosted *sandbox, struct err *err)
{
	return err_set(err, EHOSTUNREACH, "sandbox %s is moving between hosts", sandbox->id);
}

int hosted_amend(struct hosted *sandbox, json_t *changes, struct err *err)
{
	json_auto_t *old = hosted_record(sandbox);
	json_auto_t *record = json_copy(old);

	if (json_object_update_new(record, changes))
		return err_sys(err, ENOMEM, "cannot change sandbox %s", sandbox->id);
	/* It may be back by now, with a record of its own. */
	if (sandbox->has_left)
		return has_left(sandbox, err);

	/* What is paused outlives the host's boot. */
	int rc = record_save(sandbox->server, HOSTED_FOLDER, sandbox->id, record,
			     sandbox->is_paused, err);

	if (rc)
		return rc;
	if (sandbox->is_gone)
		hosted_remove_record(sandbox);

	SCOPED_LOCK(&sandbox->record_lock);

	read_times(sandbox, record);
	json_decref(sandbox->record);
	sandbox->record = json_incref(record);
	sandbox->deed_is_stale = true;
	return 0;
}

static bool copy_token(char *to, const char *token)
{
	return token && strlen(token) == TOKEN_BYTES - 1 && !text_copy(to, TOKEN_BYTES, token);
}

static bool fill(struct hosted *sandbox, json_t *record, const struct sandbox_info *info)
{
	json_t *network = json_object_get(record, "network");

	text_copy(sandbox->id, sizeof(sandbox->id), info->record.id);
	sandbox->allows_public_traffic =
		!json_is_false(json_object_get(network, "allowPublicTraffic"));
	sandbox->auto_pause = flag_member(record, "autoPause");
	sandbox->auto_resume = flag_member(json_object_get(record, "autoResume"), "enabled");
	sandbox->cpus = info->record.cpus;
	sandbox->memory = info->record.memory;
	sandbox->created_ns = info->record.created_ns;
	read_times(sandbox, record);
	sandbox->is_paused = info->state == SANDBOX_IS_PAUSED;
	sandbox->record = json_incref(record);
	put_variables(&sandbox->env, json_object_get(record, "envVars"));
	return (sandbox->tenant = tenant_named(text_member(record, "tenant"))) &&
	       copy_token(sandbox->access_token, text_member(record, "accessToken")) &&
	       copy_token(sandbox->traffic_token, text_member(record, "trafficToken")) &&
	       !sandbox->env.failed;
}

struct hosted *hosted_make(struct server *server, json_t *record, const struct sandbox_info *info)
{
	struct hosted *sandbox = malloc(sizeof(*sandbox));

	if (!sandbox)
		return NULL;
	*sandbox = (struct hosted){.server = server,
				   .turn = PTHREAD_MUTEX_INITIALIZER,
				   .installing = PTHREAD_MUTEX_INITIALIZER,
				   .record_lock = PTHREAD_MUTEX_INITIALIZER,
				   .deed_turn = PTHREAD_MUTEX_INITIALIZER,
				   .references = 1};
	if (fill(sandbox, record, info))
		return sandbox;
	hosted_release(sandbox);
	return NULL;
}

int hosted_enlist(struct hosted *sandbox, struct err *err)
{
	SCOPED_LOCK(&table.lock);

	if (!tsearch(sandbox, &table.root, compare_ids))
		return err_sys(err, ENOMEM, "cannot take up sandbox %s", sandbox->id);
	hosted_hold(sandbox);
	return 0;
}

/* On success the caller has a reference too. */
static int add(struct server *server, const char *id, json_t *record, struct hosted **added,
	       struct err *err)
{
	struct sandbox handle = {.client = &server->client, .connection = -1};
	struct sandbox_info info;
	int rc = text_copy(handle.id, sizeof(handle.id), id)
			 ? err_set(err, EINVAL, "it names no sandbox")
			 : sandbox_describe(&handle, &info, err);
	struct hosted *sandbox = rc ? NULL : hosted_make(server, record, &info);

	if (!sandbox)
		return rc ? rc : err_set(err, EBADMSG, "the record of sandbox %s is not whole", id);
	sandbox->is_reserved = true;
	if ((rc = hosted_enlist(sandbox, err)))
		hosted_release(sandbox);
	else
		*added = sandbox;
	return rc;
}

static int take_record(struct server *server, const char *id, json_t *record, struct err *err)
{
	if (fleet_was_arriving(server, record))
		return fleet_undo_arrival(server, id, err);

	struct hosted *sandbox;
	int rc = add(server, id, record, &sandbox, err);

	if (!rc) {
		sandbox->is_reserved = false;
		hosted_release(sandbox);
	}
	if (rc != -ENOENT)
		return rc;
	fleet_note_loss(server, id);
	record_remove(server, HOSTED_FOLDER, id);
	return 0;
}

int hosted_load_all(struct server *server, struct err *err)
{
	return records_load(server, HOSTED_FOLDER, take_record, err);
}

int hosted_adopt(struct server *server, const char *id, json_t *record, struct hosted **sandbox,
		 struct err *err)
{
	static const char *const tokens[] = {"accessToken", "trafficToken"};
	char token[TOKEN_BYTES];

	for (size_t i = 0; i < ARRAY_LEN(tokens); i++) {
		random_hex(token, TOKEN_BYTES - 1);
		json_object_set_new(record, tokens[i], json_string(token));
	}

	int rc = record_save(server, HOSTED_FOLDER, id, record, false, err);

	if (!rc && (rc = add(server, id, record, sandbox, err)))
		record_remove(server, HOSTED_FOLDER, id);
	return rc;
}

/* Hold the table's lock. */
static void unlist(struct hosted *sandbox)
{
	struct hosted *const *found = tfind(sandbox, &table.root, compare_ids);

	if (found && *found == sandbox) {
		tdelete(sandbox, &table.root, compare_ids);
		hosted_release(sandbox);
	}
}

void hosted_forget(struct hosted *sandbox)
{
	if (atomic_exchange(&sandbox->is_gone, true))
		return;
	ended_note(sandbox->id, sandbox->tenant);
	fleet_note_end(sandbox);
	hosted_remove_record(sandbox);

	SCOPED_LOCK(&table.lock);

	unlist(sandbox);
}

bool hosted_withdraw(struct hosted *sandbox, unsigned users)
{
	SCOPED_LOCK(&table.lock);

	if (sandbox->users > users || atomic_exchange(&sandbox->is_gone, true))
		return false;
	sandbox->has_left = true;
	unlist(sandbox);
	return true;
}

struct selection {
	hosted_test_fn *matches;
	void *context;
	struct buf found;
};

static void select_node(const void *node, VISIT order, void *context)
{
	struct selection *selection = context;
	struct hosted *sandbox = *(struct hosted *const *)node;

	if ((order == postorder || order == leaf) &&
	    (!selection->matches || selection->matches(sandbox, selection->context)) &&
	    buf_reserve(&selection->found, sizeof(void *)))
		buf_append(&selection->found, &(void *){hosted_hold(sandbox)}, sizeof(void *));
}

static int compare_ages(const void *a, const void *b)
{
	const struct hosted *first = *(struct hosted *const *)a;
	const struct hosted *second = *(struct hosted *const *)b;

	if (first->created_ns == second->created_ns)
		return strcmp(first->id, second->id);
	return first->created_ns > second->created_ns ? 1 : -1;
}

struct hosted_list hosted_select(hosted_test_fn *matches, void *context)
{
	struct selection selection = {matches, context, {0}};

	pthread_mutex_lock(&table.lock);
	twalk_r(table.root, select_node, &selection);
	pthread_mutex_unlock(&table.lock);

	struct hosted_list list = {selection.found.len / sizeof(void *),
				   (struct hosted **)selection.found.data};

	if (list.count)
		qsort(list.sandbox, list.count, sizeof(void *), compare_ages);
	return list;
}

void hosted_list_free(struct hosted_list *list)
{
	for (size_t i = 0; i < list->count; i++)
		hosted_release(list->sandbox[i]);
	free(list->sandbox);
}

static struct hosted *look_up(const char *id, unsigned users)
{
	SCOPED_LOCK(&table.lock);
	struct hosted *const *found = tfind(id, &table.root, compare_ids);

	if (!found)
		return NULL;
	(*found)->users += users;
	return hosted_hold(*found);
}

struct hosted *hosted_look_up(const char *id)
{
	return look_up(id, 0);
}

struct hosted *hosted_use(const char *id)
{
	return look_up(id, 1);
}

struct sandbox hosted_handle(struct hosted *sandbox)
{
	struct sandbox handle = {.client = &sandbox->server->client, .connection = -1};

	memcpy(handle.id, sandbox->id, sizeof(handle.id));
	return handle;
}

uint64_t hosted_paused_manifest(const struct hosted *sandbox)
{
	return store_reference_id(&sandbox->server->client.store,
				  sandbox_file(sandbox->id, SANDBOX_PAUSED).text);
}

bool hosted_is_interrupted(struct hosted *sandbox)
{
	json_auto_t *record = hosted_record(sandbox);

	return sandbox->server->bucket && !flag_member(record, "hasEnded") &&
	       !flag_member(record, "hasLostWork") && clock_ns(CLOCK_REALTIME) < sandbox->ends_ns;
}

bool hosted_wakes_on_traffic(struct hosted *sandbox)
{
	return sandbox->auto_resume || hosted_is_interrupted(sandbox);
}

void hosted_note_state(struct hosted *sandbox)
{
	bool is_paused = hosted_paused_manifest(sandbox);

	if (sandbox->is_paused && !is_paused)
		sandbox->spared_until_ns = clock_ns(CLOCK_REALTIME) + VISIT_NS;
	if (atomic_exchange(&sandbox->is_paused, is_paused) != is_paused)
		sandbox->deed_is_stale = true;
}

uint64_t hosted_due_ns(const struct hosted *sandbox)
{
	return max_u64(sandbox->is_paused ? sandbox->expires_ns : sandbox->ends_ns,
		       sandbox->spared_until_ns);
}

int hosted_describe(struct hosted *sandbox, struct sandbox_info *info, struct err *err)
{
	struct sandbox handle = hosted_handle(sandbox);
	int rc = sandbox_describe(&handle, info, err);

	if (sandbox->has_left)
		return has_left(sandbox, err);
	/* E2B has no such state. The audit trail keeps the reason. */
	if (!rc && info->state == SANDBOX_IS_STOPPED && !(rc = sandbox_remove(&handle, err)))
		rc = -ENOENT;
	if (rc == -ENOENT) {
		hosted_forget(sandbox);
		return err_set(err, rc, "sandbox %s was not found", sandbox->id);
	}
	/* Whoever has the turn is changing this, and knows better. */
	if (!rc && !pthread_mutex_trylock(&sandbox->turn)) {
		hosted_note_state(sandbox);
		pthread_mutex_unlock(&sandbox->turn);
	}
	return rc;
}
