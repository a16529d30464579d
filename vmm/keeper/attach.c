/* A first boot puts the attached images into its manifest. Every later snapshot inherits them. */
#include "guest/protocol.h"
#include "vmm/keeper/state.h"

static int add_image(struct keeper *keeper, struct manifest *machine,
		     const struct attachment *attachment, struct err *err)
{
	struct store_path hold = store_id_path(sandbox_folder(keeper->record->id).text,
					       attachment->image_id, ".hold");
	SCOPED_MANIFEST image = {0};
	int rc = store_load(keeper->store,
			    store_id_path("manifests", attachment->image_id, "").text, &image, err);

	if (rc)
		return rc;
	content_attach(&machine->content, &image.content);
	if (content_failed(&machine->content) ||
	    content_count_layers(&machine->content, SPACE_ATTACHED) > ATTACHMENTS_MAX_LAYERS)
		return err_set(err, E2BIG,
			       "the attached images may have %d layers in all (attach fewer)",
			       ATTACHMENTS_MAX_LAYERS);
	/* Until the first checkpoint, no stored manifest of this machine keeps them from
	 * collection. */
	return store_refer(keeper->store, hold.text, attachment->image_id, true, err);
}

int attach_images(struct keeper *keeper, struct manifest *machine, struct err *err)
{
	struct slice rest = keeper->launch->attachments;

	buf_append(&machine->attachments, rest.data, rest.len);
	for (struct attachment one; attachment_next(&rest, &one);) {
		int rc = add_image(keeper, machine, &one, err);

		if (rc)
			return err_wrap(err, rc, "cannot attach %s", one.image);
	}
	return 0;
}

void attach_put_for_agent(const struct keeper *keeper, struct buf *wake)
{
	struct slice rest = buf_slice(&keeper->chain.head.attachments);

	for (struct attachment one; attachment_next(&rest, &one);)
		put_str(wake, TAG_MOUNT, one.path);
}
