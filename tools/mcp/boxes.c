#include "tools/mcp/boxes.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>

#include "vmm/base/fd.h"
#include "vmm/base/text.h"
#include "vmm/client/gateway.h"

static void list_name(struct buf *names, const char *name)
{
	buf_printf(names, "%s%s", names->len ? ", " : "", name);
}

static bool is_fork(const struct box *box)
{
	return strcmp(box->name, MAIN_BOX) != 0;
}

int boxes_find(struct boxes *boxes, const char *name, struct box **box, struct err *err)
{
	SCOPED_BUF forks = {0};

	for (*box = boxes->first; *box; *box = (*box)->next) {
		if (!strcmp((*box)->name, name))
			return 0;
		if (is_fork(*box))
			list_name(&forks, (*box)->name);
	}
	if (!strcmp(name, MAIN_BOX))
		return err_set(err, ENOENT, "the sandbox main has not been started");
	return err_set(err, ENOENT, "there is no sandbox '%.100s' (you have: main%s%s)", name,
		       forks.len ? ", " : "", forks.len ? (char *)forks.data : "");
}

/* Removes the sandbox if there is no room to keep track of it. */
static int adopt(struct boxes *boxes, struct sandbox *sandbox, const char *name, struct box **box,
		 struct err *err)
{
	struct box **place = &boxes->first;

	sandbox_close(sandbox);
	if (!(*box = calloc(1, sizeof(**box)))) {
		ignore_failure(sandbox_remove(sandbox, err)); /* it ends with this process anyway */
		return err_sys(err, ENOMEM, "cannot keep the sandbox");
	}
	(*box)->sandbox = *sandbox;
	text_copy((*box)->name, sizeof((*box)->name), name);
	while (*place)
		place = &(*place)->next;
	*place = *box;
	return 0;
}

static bool is_stored(const struct store *store, const char *name)
{
	return store_reference_id(store, store_path("images", name).text) ||
	       store_reference_id(store, store_path("snapshots", name).text);
}

int boxes_open(struct boxes *boxes, const char *name, struct box **box, struct err *err)
{
	struct sandbox_options options = *boxes->options;
	struct sandbox sandbox;
	int rc = boxes_find(boxes, name, box, err);

	if (!rc || strcmp(name, MAIN_BOX) != 0)
		return rc;
	if (!options.from)
		options.from =
			is_stored(&boxes->client->store, "interpreter") ? "interpreter" : "python";
	options.ends_with_client = true;
	if (!(rc = sandbox_start(boxes->client, &options, &sandbox, err)))
		return adopt(boxes, &sandbox, MAIN_BOX, box, err);
	err_report(err);
	return err_wrap(err, rc, "the sandbox cannot start, and only the user can mend that");
}

struct brood {
	struct boxes *boxes;
	const struct box *parent;
	struct buf *names;
	struct err *err;
	int rc;
};

static void adopt_child(void *context, struct sandbox *child, const struct err *failure)
{
	struct brood *brood = context;
	struct short_text name;
	struct box *box;

	snprintf(name.text, sizeof(name.text), "fork-%" PRIu64, ++brood->boxes->forks_made);
	if (!child) {
		brood->rc = err_set(brood->err, EAGAIN, "a fork did not start: %s", failure->text);
	} else if (adopt(brood->boxes, child, name.text, &box, brood->err)) {
		brood->rc = -ENOMEM;
	} else {
		box->python = brood->parent->python;
		list_name(brood->names, name.text);
	}
}

int boxes_fork(struct boxes *boxes, struct box *parent, size_t count, struct buf *names,
	       struct err *err)
{
	const struct fork_options options = {.count = count, .ends_with_client = true};
	struct brood brood = {boxes, parent, names, err, 0};
	SCOPED_BUF others = {0};

	for (const struct box *box = boxes->first; box; box = box->next) {
		count += is_fork(box);
		if (is_fork(box))
			list_name(&others, box->name);
	}
	if (count > boxes->limits->forks)
		return err_set(err, EDQUOT,
			       "at most %" PRIu64 " forks may exist (first drop some of: %s)",
			       boxes->limits->forks, others.len ? (char *)others.data : "");

	int rc = sandbox_fork(&parent->sandbox, &options, adopt_child, &brood, err);

	return rc ? rc : brood.rc;
}

bool box_has_ended(struct box *box)
{
	return sandbox_dir_probe(&box->sandbox.client->store, box->sandbox.id, NULL) !=
	       SANDBOX_IS_RUNNING;
}

int boxes_drop(struct boxes *boxes, struct box *box, struct err *err)
{
	struct box **place = &boxes->first;

	while (box->saved)
		box_forget(box, box->saved);

	int rc = sandbox_remove(&box->sandbox, err);

	if (rc)
		return rc;
	/* These are left if it had ended by itself. */
	if (box->sandbox.keeper)
		waitpid(box->sandbox.keeper, NULL, 0);
	gateway_reap(&box->sandbox.gateway);
	while (*place != box)
		place = &(*place)->next;
	*place = box->next;
	free(box);
	return 0;
}

void boxes_drop_all(struct boxes *boxes)
{
	struct err err;

	for (struct box *box = boxes->first, *next; box; box = next) {
		next = box->next;
		if (boxes_drop(boxes, box, &err))
			err_report(&err);
	}
}

/* Counts them all, and lists their names. */
static struct saved *look_for(struct box *box, const char *name, struct buf *names, size_t *count)
{
	struct saved *found = NULL;

	*count = 0;
	for (struct saved *saved = box->saved; saved; saved = saved->next, ++*count) {
		list_name(names, saved->name);
		if (!strcmp(saved->name, name))
			found = saved;
	}
	return found;
}

int box_find_saved(struct box *box, const char *name, struct saved **saved, struct err *err)
{
	SCOPED_BUF names = {0};
	size_t count;

	if (!box->saved)
		return err_set(err, ENOENT,
			       "the sandbox %s has no checkpoint (a fork starts with none)",
			       box->name);
	if ((*saved = name ? look_for(box, name, &names, &count) : box->saved))
		return 0;
	return err_set(err, ENOENT, "the sandbox %s has no checkpoint '%.100s' (it has: %s)",
		       box->name, name, names.len ? (char *)names.data : "");
}

static struct short_text make_up_name(struct box *box)
{
	struct short_text name;
	struct saved *taken;
	struct err absent;

	do
		snprintf(name.text, sizeof(name.text), "checkpoint-%" PRIu64,
			 ++box->unnamed_checkpoints);
	while (!box_find_saved(box, name.text, &taken, &absent));
	return name;
}

int box_save(struct box *box, const char *name, uint64_t limit, struct err *err)
{
	struct saved fresh = {.next = box->saved};
	SCOPED_BUF names = {0};
	size_t count;

	if (text_copy(fresh.name, sizeof(fresh.name), name ? name : make_up_name(box).text))
		return err_set(err, EINVAL, "a name has at most %d bytes", MAX_NAME_BYTES);

	struct saved *replaced = look_for(box, fresh.name, &names, &count);

	if (!replaced && count >= limit)
		return err_set(err, EDQUOT,
			       "a sandbox may have at most %" PRIu64
			       " checkpoints (drop, or use again, one of: %s)",
			       limit, names.len ? (char *)names.data : "");

	struct saved *saved = malloc(sizeof(*saved));
	int rc = saved ? checkpoint_take(&box->sandbox, NULL, HOLD_KEEP, &fresh.checkpoint, err)
		       : err_sys(err, ENOMEM, "cannot keep a checkpoint");

	if (rc) {
		free(saved);
		return rc;
	}
	*saved = fresh;
	box->saved = saved;
	if (replaced)
		box_forget(box, replaced);
	return 0;
}

void box_forget(struct box *box, struct saved *saved)
{
	struct saved **place = &box->saved;

	while (*place != saved)
		place = &(*place)->next;
	*place = saved->next;
	fd_close(&saved->checkpoint.hold);
	free(saved);
}
