/* image ls and image rm. Importing and pulling are the job of tools/image. */
#include <limits.h>

#include "snapshot/build_cache.h"
#include "vmm/cli/catalog.h"

static int list(struct client *client, const struct arguments *arguments, struct err *err)
{
	struct catalog images;
	int rc = catalog_read(&client->store, "images", &images, err);
	json_t *array = json_array();
	struct buf table = {0};

	TABLE_ROW(&table, "NAME", "SIZE", "ARCH", "STATUS", "CREATED");
	for (size_t i = 0; i < images.count; i++) {
		const struct catalog_entry *image = &images.entry[i];

		TABLE_ROW(&table, image->name, format_size(image->total_bytes).text, image->arch,
			  image->status,
			  image->created_ns ? format_age(image->created_ns).text : "");
		json_array_append_new(array, json_pack("{s:o, s:I, s:o, s:s, s:o}", "name",
						       json_text_or_null(image->name), "size_bytes",
						       (json_int_t)image->total_bytes, "arch",
						       json_text_or_null(image->arch), "status",
						       image->status, "created",
						       json_time(image->created_ns)));
	}
	catalog_free(&images);
	return print_listing(arguments, rc, array, &table, err);
}

static int remove_images(struct client *client, const struct arguments *arguments, struct err *err)
{
	for (size_t i = 0; i < arguments->operands.count; i++)
		if (!store_check_name("image", arguments->operands.word[i], err))
			build_cache_drop(&client->store, arguments->operands.word[i]);
	return catalog_remove(client, "images", arguments);
}

const struct command command_image_ls = {
	.name = "image ls",
	.operands = "",
	.summary = "List images",
	.example = "vmm image ls",
	.options = OPTIONS_JSON,
	.run = list,
};

const struct command command_image_rm = {
	.name = "image rm",
	.operands = "NAME...",
	.summary = "Remove images",
	.details =
		"Sandboxes and snapshots that were made from them keep working. The layers that\n"
		"were cached for them go too, unless another image was pulled from the same.",
	.example = "vmm image rm python",
	.min_operands = 1,
	.max_operands = UINT_MAX,
	.run = remove_images,
};
