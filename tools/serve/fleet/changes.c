/* The common kinds of shelf_change. */
#include "tools/serve/fleet/mirror.h"

struct handling {
	struct exchange *exchange;
	int (*handle)(struct exchange *exchange);
};

static int handle_on(struct shelf *shelf, void *context, struct version **made, struct err *err)
{
	const struct handling *handling = context;
	struct shelf *own = handling->exchange->state;

	(void)made;
	handling->exchange->state = shelf;

	int rc = handling->handle(handling->exchange);

	handling->exchange->state = own;
	return rc ? err_sys(err, rc, "cannot change the template") : 0;
}

/* The reply of a draft that is not written is replaced. */
int shelf_handle_change(struct exchange *exchange, int (*handle)(struct exchange *))
{
	struct err err;
	int rc = shelf_change(exchange->state, handle_on, &(struct handling){exchange, handle},
			      NULL, &err);

	return rc && rc != -ECANCELED ? refuse_err(exchange, rc, &err) : rc;
}

struct amendment {
	const char *id;
	version_change_fn *change;
	void *context;
	bool concludes;
};

static int amend(struct shelf *shelf, void *context, struct version **made, struct err *err)
{
	SCOPED_LOCK(&shelf->lock);
	const struct amendment *amendment = context;
	struct version *version = shelf_find_id(shelf, amendment->id);

	(void)made;
	if (!version)
		return err_set(err, ENOENT, "it was deleted meanwhile");
	/* An earlier write has landed, though its answer was lost. */
	if (amendment->concludes && version->state == VERSION_READY)
		return 0;
	if (amendment->concludes && version->state != VERSION_BUILDING)
		return err_set(err, ENOENT, "its host was taken for lost meanwhile");
	return amendment->change(version, amendment->context, err);
}

int version_change(struct version *version, version_change_fn *change, void *context,
		   struct err *err)
{
	return shelf_change(version->shelf, amend,
			    &(struct amendment){version->id, change, context, false}, NULL, err);
}

int version_conclude(struct version *version, version_change_fn *change, void *context,
		     struct err *err)
{
	struct err failure;
	int rc = shelf_change(version->shelf, amend,
			      &(struct amendment){version->id, change, context, true}, NULL, err);

	/* Its push may have ended after whoever removed it had cleared up. */
	if (rc == -ENOENT && version->shelf->server->bucket &&
	    copy_unpush(copy_folder(version), version->stored, &failure))
		err_report(&failure);
	return rc;
}

static int remove_it(struct version *version, void *context, struct err *err)
{
	(void)context;
	(void)err;
	version_remove(version);
	return 0;
}

void version_abandon(struct version *version)
{
	struct err ignored;

	/* shelves_tidy sees to one that is left. */
	ignore_failure(version_conclude(version, remove_it, NULL, &ignored));
}
