#include "vmm/client/image.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "snapshot/flush.h"
#include "snapshot/layer.h"
#include "vmm/base/fd.h"
#include "vmm/base/text.h"

int image_draft_begin(struct store *store, const char *name, struct image_draft *draft,
		      struct err *err)
{
	int rc = store_check_new_name(store, name, true, err);

	/* A file with no name: an import that is killed leaves nothing, and holds no lock. */
	draft->fd = rc ? -1 : openat(store->dir, "layers", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
	if (!rc && draft->fd < 0)
		return err_sys(err, errno, "cannot create a file in %s", store->path);
	return rc;
}

void image_draft_abandon(struct image_draft *draft)
{
	fd_close(&draft->fd);
}

static int link_as_layer(const struct store *store, struct image_draft *draft, struct layer *layer,
			 struct err *err)
{
	struct store_path path = store_id_path("layers", layer->id, "");
	char source[32];

	snprintf(source, sizeof(source), "/proc/self/fd/%d", draft->fd);
	if (linkat(AT_FDCWD, source, store->dir, path.text, AT_SYMLINK_FOLLOW))
		return err_sys(err, errno, "cannot add the image to %s", store->path);
	fd_close(&draft->fd);

	SCOPED_FD reader = openat(store->dir, path.text, O_RDONLY | O_CLOEXEC);

	if (reader < 0)
		return err_sys(err, errno, "cannot open %s/%s", store->path, path.text);
	return layer_seal(reader, layer, err);
}

int image_publish(struct store *store, struct image_draft *draft, const char *name,
		  const char *arch, struct slice config, struct err *err)
{
	SCOPED_MANIFEST image = {.id = new_id(), .created_ns = clock_ns(CLOCK_REALTIME)};
	SCOPED_FD lock = store_lock_shared(store, err);
	struct layer layer = {.id = new_id()};
	int rc = lock < 0 ? lock : store_check_new_name(store, name, true, err);

	if (!rc)
		rc = image_config_check(config, err);
	if (!rc)
		rc = link_as_layer(store, draft, &layer, err);
	if (!rc) {
		image.image_id = image.id;
		image.sealed_bytes = layer.pages * PAGE_BYTES;
		text_copy(image.image, sizeof(image.image), name);
		text_copy(image.arch, sizeof(image.arch), arch);
		buf_append(&image.config, config.data, config.len);
		content_append(&image.content, SPACE_DISK, layer.pages, layer, 0);
		rc = manifest_flush(store, &image, err);
	}
	if (!rc)
		rc = store_refer(store, store_path("images", name).text, image.id, true, err);
	if (rc) {
		unlinkat(store->dir, store_id_path("manifests", image.id, "").text, 0);
		layer_remove(store, layer.id);
		return rc;
	}
	return store_sync(store, "images", err);
}
