#include "vmm/client/loading.h"

#include "vmm/base/fd.h"
#include "vmm/client/copy.h"

int loading_check(const struct sandbox_options *options, struct err *err)
{
	struct copy_spec spec;
	int rc = 0;

	for (const char *const *text = options->copies; !rc && *text; text++)
		rc = copy_spec_parse(*text, &spec, err);
	return rc;
}

/* Adds to the fields of the CONTROL_LOADED. */
static int copy_one(struct sandbox *sandbox, const struct sandbox_options *options,
		    const char *text, struct buf *loaded, struct err *err)
{
	struct dialer dialer = sandbox_dialer(sandbox);
	struct copy_spec spec;
	int rc = copy_spec_parse(text, &spec, err);

	if (rc)
		return rc;
	if (options->policy.protected_len)
		put_str(loaded, CONTROL_COPIED, spec.guest);
	rc = copy_spec_send(&dialer, &spec, options->copy_user, err);
	if (rc == -EROFS && options->policy.read_only)
		err_format(err, 0, "%s (with --read-only, copy into the home, /tmp or /var/tmp)",
			   err->text);
	return rc ? err_wrap(err, rc, "--copy %.300s", text) : 0;
}

static int copy_all(struct sandbox *sandbox, const struct sandbox_options *options, struct err *err)
{
	SCOPED_BUF loaded = {0};
	int rc = 0;

	put_u64(&loaded, CONTROL_OUTLIVES_CLIENT, !options->ends_with_client);
	for (const char *const *text = options->copies; !rc && *text; text++)
		rc = copy_one(sandbox, options, *text, &loaded, err);

	SCOPED_FD connection = rc ? rc : sandbox_dial(sandbox, err);

	return connection < 0 ? connection
			      : control_call_passing(connection, CONTROL_LOADED, &loaded, -1, err);
}

int loading_finish(struct sandbox *sandbox, const struct sandbox_options *options, struct err *err)
{
	/* The keeper holds the first request back, and will answer it here. */
	SCOPED_FD first = fd_take(&sandbox->connection);
	struct err ignored; /* the first failure is the one to report */
	int rc = copy_all(sandbox, options, err);

	if (rc) {
		fd_close(&first);
		ignore_failure(sandbox_remove(sandbox, &ignored));
	}
	sandbox->connection = fd_take(&first);
	return rc;
}
