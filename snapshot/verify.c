#include "snapshot/verify.h"

#include <unistd.h>

#include "snapshot/collect.h"
#include "snapshot/flush.h"
#include "snapshot/layer.h"
#include "vmm/base/fd.h"

struct verification {
	struct store *store;
	bool deep;
	struct buf sound; /* layers that have passed, since many snapshots share each */
	damage_report_fn *report;
	void *context;
};

static int check_layer(struct verification *verification, struct layer layer, struct err *err)
{
	struct buf *sound = &verification->sound;

	if (sound->len && memmem(sound->data, sound->len, &layer, sizeof(layer)))
		return 0;

	SCOPED_FD fd = layer_open(verification->store, layer, err);
	int rc = fd < 0               ? fd
		 : verification->deep ? layer_verify(verification->store, layer, err)
				      : 0;

	if (!rc)
		buf_append(sound, &layer, sizeof(layer));
	return rc;
}

static int check_reference(void *context, const char *path)
{
	struct verification *verification = context;
	SCOPED_MANIFEST manifest = {0};
	struct err cause, what, removal;
	int rc = store_load(verification->store, path, &manifest, &cause);

	for (size_t i = 0; !rc && i < manifest.content.layer_count; i++)
		rc = check_layer(verification, manifest.content.layer[i], &cause);
	if (!rc && !manifest.durable && manifest.name[0])
		rc = snapshot_flush(verification->store, manifest.id, &cause);
	if (!rc || rc == -ENOENT)
		return 0;
	describe_reference(path, &what, &removal);
	if (!strncmp(path, "templates/", strlen("templates/"))) {
		unlinkat(verification->store->dir, path, 0);
		if (rc == -ESTALE)
			return 0;
		err_format(&cause, 0, "%s: %s (it has been dropped)", what.text, cause.text);
	} else if (rc == -EBADMSG || rc == -ESTALE) {
		err_format(&cause, 0, "%s: %s (remove it with: %s)", what.text, cause.text,
			   removal.text);
	} else {
		err_format_prefix(&cause, "%s", what.text);
	}
	verification->report(verification->context, &cause);
	return 0;
}

int store_verify(struct store *store, bool deep, damage_report_fn *report, void *context,
		 struct err *err)
{
	struct verification verification = {store, deep, {0}, report, context};
	SCOPED_FD lock = store_lock_shared(store, err);
	int rc = lock < 0 ? 0 : store_each_reference(store, check_reference, &verification);

	buf_free(&verification.sound);
	if (lock < 0)
		return lock;
	return rc ? err_sys(err, rc, "cannot read the store %s", store->path) : 0;
}
