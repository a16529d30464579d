/*
 * warm-image FROM NAME: gives an image that holds the interpreter's files a second name, with the
 * configuration of `vmm image build --interpreter`. Unlike that, it needs no guest.
 */
#include "snapshot/image_config.h"
#include "snapshot/store.h"
#include "vmm/base/fd.h"
#include "vmm/base/text.h"
#include "vmm/client/interpreter.h"

static int derive(struct store *store, const char *from, const char *name, struct err *err)
{
	SCOPED_MANIFEST image = {0};
	int rc = store_load(store, store_path("images", from).text, &image, err);

	if (rc)
		return rc;
	random_bytes(&image.id, sizeof(image.id));
	image.image_id = image.id;
	text_copy(image.image, sizeof(image.image), name);
	interpreter_put_config(&image.config);
	/* In the lab, matplotlib would add over a minute to each worker's first boot. */
	put_str(&image.config, CONFIG_ENV, "VMM_PY_PRELOAD=numpy.random");
	rc = store_replace(store, &image, err);
	return rc ? rc : store_refer(store, store_path("images", name).text, image.id, true, err);
}

int main(int argc, char **argv)
{
	struct store store;
	struct err err;
	int rc = argc == 3 ? store_open(&store, &err)
			   : err_set(&err, EINVAL, "usage: warm-image FROM NAME");

	return rc || derive(&store, argv[1], argv[2], &err) ? err_report(&err) : 0;
}
