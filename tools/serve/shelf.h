/*
 * A key's own templates. A template is the versions that share its id, and a version is a snapshot
 * or a build. Each has one record, so that one write publishes it. A tag belongs to one version of
 * a template at a time, and a ready version goes when its last tag does.
 *
 * Unless it says otherwise, a function here needs the shelf's lock. Once requests are served, those
 * that change it are called through fleet/shelves.h.
 */
#pragma once

#include <sys/queue.h>

#include "tools/serve/fleet/turn.h"
#include "tools/serve/tenant.h"
#include "tools/serve/thread.h"
#include "vmm/client/sandbox.h"

/* Starts the store's name for all that keys own. No registry's reference can hold a "+". */
#define SHELF_PREFIX "serve+"
#define DEFAULT_TAG "default"
#define LABEL_BYTES 129 /* a template's name, or a tag */
#define VERSION_ID_BYTES 37
#define MAX_TAGS 64

enum version_state {
	VERSION_WAITING,
	VERSION_BUILDING,
	VERSION_READY,
	VERSION_FAILED,
};

/* As the API spells them. */
extern const char *const version_state_names[];

struct version {
	/* These never change. */
	struct shelf *shelf;
	char id[VERSION_ID_BYTES]; /* a UUID */
	char template_id[21];
	char name[LABEL_BYTES];  /* the template's, or "" */
	char stored[NAME_BYTES]; /* of its image or snapshot */
	bool is_snapshot;
	uint64_t created_ns;

	enum version_state state;
	/*
	 * tags (each with when it was given), cpus, memory, disk, sandboxID, pulled (its base's
	 * name in the store), reason and finishedNs. envVars stays on disk: see version_variables.
	 */
	json_t *record;
	json_t *log; /* a build's entries, or NULL */
	_Atomic bool is_removed;
	unsigned references;
	TAILQ_ENTRY(version) links;

	/* In a fleet. */
	bool is_absent; /* nothing of it is on this host */
	uint64_t used_ns;
	struct turn turn; /* to pull it */
};

struct shelf {
	struct server *server;
	struct tenant *tenant;
	pthread_mutex_t lock;
	TAILQ_HEAD(version_list, version) versions; /* the newest first */
	struct shelf *next;

	/* In a fleet. */
	bool is_draft;    /* it has no files */
	struct turn turn; /* these two change only with it and the lock */
	json_t *shared;   /* the bucket's record, or NULL */
	char etag[128];
	uint64_t next_tidying_ns;
};

/* The body may remove the version at hand, but no other. */
// NOLINTBEGIN(bugprone-macro-parentheses): `at` is declared
#define EACH_VERSION(at, shelf)                                                                    \
	for (struct version *at = TAILQ_FIRST(&(shelf)->versions), *following;                     \
	     (at) && (following = TAILQ_NEXT(at, links), true); (at) = following)
// NOLINTEND(bugprone-macro-parentheses)

/* Before the first request. It clears away whatever an earlier server left half made. */
MUST_CHECK int shelves_load(struct server *server, struct err *err);
/* Needs no lock. NULL for a lack of memory. */
struct shelf *shelf_of(struct server *server, struct tenant *tenant);
/* Needs no lock. The others follow it, by `next`. */
struct shelf *shelf_first(void);
/* A `begin`, which leaves the key's shelf in exchange->state, and up to date. */
MUST_CHECK int shelf_begin(struct exchange *exchange);

/* [KEY/]NAME[:TAG], in lower case. NAME may be a template's id, and TAG a version's. */
struct label {
	char name[LABEL_BYTES], tag[LABEL_BYTES]; /* `tag` may be "" */
};

/* These need no lock. */
bool label_parse(const struct tenant *tenant, const char *text, struct label *label);
bool label_parse_tag(const char *text, char tag[LABEL_BYTES]);

bool version_is_of(const struct version *version, const char *name_or_id);
/* The newest version of a template, in any state. */
struct version *shelf_find_template(struct shelf *shelf, const char *name_or_id);
struct version *shelf_find_id(struct shelf *shelf, const char *id);
/* A ready one. No tag means DEFAULT_TAG. */
struct version *shelf_find(struct shelf *shelf, const struct label *label);

/*
 * Adds a waiting version of the template `name`, or with "" of a new one. It takes `record`, and
 * saves nothing yet. NULL for a lack of memory.
 */
struct version *shelf_add(struct shelf *shelf, const char *name, bool is_snapshot, json_t *record);
/* -EAGAIN unless the key's quota has room for it to become VERSION_BUILDING. */
MUST_CHECK int version_check_room(const struct version *version, struct err *err);

/* Saves it durably, with other values for some members. It takes `changes`, which may be NULL. */
MUST_CHECK int version_save(struct version *version, enum version_state state, json_t *changes,
			    struct err *err);
/* The same as VERSION_READY, after which its tags, and those in `more_tags`, are its alone. */
MUST_CHECK int version_publish(struct version *version, json_t *more_tags, json_t *changes,
			       struct err *err);
/* `tags` is an object. This may remove the version. */
MUST_CHECK int version_untag(struct version *version, json_t *tags, struct err *err);
/* Its image or snapshot stays for as long as there is a reference. */
void version_remove(struct version *version);
/* Makes removals outlive a power cut. */
MUST_CHECK int shelf_sync(struct shelf *shelf, struct err *err);

struct version *version_hold(struct version *version);
/* These take no lock from the caller. */
void version_release(struct version *version);
json_t *version_variables(const struct version *version);

static inline json_t *version_tags(const struct version *version)
{
	return json_object_get(version->record, "tags");
}
