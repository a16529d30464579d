#include "vmm/client/lease.h"

#include "vmm/base/fd.h"

/* A keeper that pauses just then leaves the request unanswered, and its folder for the next. */
#define ATTEMPTS 3

/* Needs the lock of its folder. */
static int bind_record(struct sandbox *sandbox, struct err *err)
{
	const struct store *store = &sandbox->client->store;
	struct sandbox_record record;
	int rc = sandbox_record_read(store, sandbox->id, &record, err);

	if (rc || record.policy.leased)
		return rc;
	record.policy.leased = true;
	rc = sandbox_record_update(store, &record, err);
	return rc ? rc : store_sync(store, sandbox_folder(sandbox->id).text, err);
}

static int try_to_bind(struct sandbox *sandbox, struct err *err)
{
	enum sandbox_state state;
	SCOPED_FD lock = -1;
	SCOPED_FD connection = sandbox_connect(sandbox, &state, &lock, err);

	if (connection < 0)
		return lock < 0 ? connection : bind_record(sandbox, err);

	int rc = control_call_passing(connection, CONTROL_BIND, &(struct buf){0}, -1, err);

	if (rc == -ENOTSUP)
		return err_set(
			err, EPROTONOSUPPORT,
			"the keeper of sandbox %s is too old to obey a lease (pause it first)",
			sandbox->id);
	return rc;
}

int sandbox_bind_to_lease(struct sandbox *sandbox, struct err *err)
{
	for (int attempt = 1;; attempt++) {
		int rc = try_to_bind(sandbox, err);

		if (attempt == ATTEMPTS ||
		    (rc != -EPIPE && rc != -ESHUTDOWN && rc != -EHOSTUNREACH))
			return rc;
	}
}
