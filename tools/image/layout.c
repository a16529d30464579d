#include "tools/image/layout.h"

#include <stdio.h>
#include <stdlib.h>

#include "tools/image/choice.h"
#include "tools/image/oci_json.h"
#include "vmm/base/fd.h"

struct layout {
	const struct bundle *bundle;
	struct oci_image image;
	json_t *list;              /* index.json or manifest.json */
	const json_t *layer_paths; /* in a manifest.json */
};

static int load_list(struct layout *layout, const char *path, struct err *err)
{
	SCOPED_BUF text = {0};
	int rc = bundle_read_json(layout->bundle, path, &text, err);

	if (rc < 0)
		return rc;
	json_decref(layout->list);
	rc = oci_json_parse(buf_slice(&text), &layout->list, err);
	return rc < 0 ? err_wrap(err, rc, "%s", path) : 0;
}

static int open_by_digest(void *context, const struct oci_descriptor *blob, struct err *err)
{
	const struct layout *layout = context;
	char path[sizeof("blobs/") + sizeof(blob->digest.text)];
	uint64_t size = 0;

	snprintf(path, sizeof(path), "blobs/%s", blob->digest.text);
	*strchrnul(path, ':') = '/';

	SCOPED_FD fd = bundle_open(layout->bundle, path, &size, err);
	if (fd >= 0 && size != blob->size)
		return err_set(err, EBADMSG, "%s is %s: it has %ju bytes, not %ju", path,
			       size < blob->size ? "truncated" : "too long", (uintmax_t)size,
			       (uintmax_t)blob->size);
	return fd_take(&fd);
}

static int resolve_index(struct layout *layout, const struct oci_blobs *blobs, const char *tag,
			 struct err *err)
{
	int rc = choose_image(json_object_get(layout->list, "manifests"), tag, err);

	return rc ?: oci_resolve_json(blobs, layout->list, &layout->image, err);
}

static int open_layer_at(const struct layout *layout, size_t index, uint64_t *size, struct err *err)
{
	const char *path = json_string_value(json_array_get(layout->layer_paths, index));

	if (!path)
		return err_set(err, EINVAL, "manifest.json has a layer with no path");
	return bundle_open(layout->bundle, path, size, err);
}

static int open_by_position(void *context, const struct oci_descriptor *blob, struct err *err)
{
	const struct layout *layout = context;
	uint64_t size;

	return open_layer_at(layout, (size_t)(blob - layout->image.layers), &size, err);
}

/* Its name is all that vouches for it: HEX.json, sha256:HEX or blobs/sha256/HEX. */
static int load_docker_config(const struct bundle *bundle, const char *path, json_t **config,
			      struct err *err)
{
	const char *hex = strrchr(path, ':') ?: strrchr(path, '/');
	struct digest named, digest;
	SCOPED_BUF text = {0};
	int rc = bundle_read_json(bundle, path, &text, err);

	if (rc < 0)
		return rc;
	hex = hex ? hex + 1 : path;
	snprintf(named.text, sizeof(named.text), "sha256:%.*s", (int)strcspn(hex, "."), hex);
	if (digest_parse(named.text, &digest, err) == 0)
		rc = digest_verify(&digest, buf_slice(&text), err);
	rc = rc ?: oci_json_parse(buf_slice(&text), config, err);
	return rc < 0 ? err_wrap(err, rc, "%.200s", path) : 0;
}

static int describe_docker_layers(struct layout *layout, const json_t *diff_ids, struct err *err)
{
	uint64_t total = 0;
	int rc = 0;

	for (size_t i = 0; rc == 0 && i < layout->image.layer_count; i++) {
		struct oci_descriptor *layer = &layout->image.layers[i];

		*layer = (struct oci_descriptor){OCI_LAYER, .is_diff_id = true};
		SCOPED_FD fd = open_layer_at(layout, i, &layer->size, err);
		if (fd < 0)
			return fd;
		total += layer->size;
		rc = digest_parse(json_string_value(json_array_get(diff_ids, i)), &layer->digest,
				  err)
			     ?: oci_check_size(OCI_LAYER, total, err);
	}
	return rc;
}

static int resolve_docker(struct layout *layout, const char *tag, struct err *err)
{
	json_auto_t *config = NULL;
	int rc = load_list(layout, "manifest.json", err) ?: choose_image(layout->list, tag, err);

	if (rc < 0)
		return rc;

	const json_t *entry = json_array_get(layout->list, 0);
	const char *config_path = oci_json_string(entry, "Config");
	if (!config_path)
		return err_set(err, EINVAL, "manifest.json names no configuration");
	layout->layer_paths = json_object_get(entry, "Layers");
	rc = oci_count_layers(layout->layer_paths, &layout->image, err);
	rc = rc ?: load_docker_config(layout->bundle, config_path, &config, err);
	rc = rc ?: oci_parse_config(config, &layout->image, err);
	return rc ?: describe_docker_layers(layout, oci_diff_ids(config), err);
}

int import_bundle(struct store *store, const char *name, const struct bundle *bundle,
		  const char *tag, struct err *err)
{
	struct layout layout = {.bundle = bundle};
	struct oci_blobs blobs = {open_by_digest, &layout};
	int rc = bundle_has(bundle, "oci-layout") ? load_list(&layout, "index.json", err) : 0;

	/* Some versions of Docker leave an untagged image out of index.json. */
	if (rc == 0 && json_array_size(json_object_get(layout.list, "manifests")) == 0 &&
	    bundle_has(bundle, "manifest.json")) {
		blobs.open = open_by_position;
		rc = resolve_docker(&layout, tag, err);
	} else if (rc == 0) {
		rc = resolve_index(&layout, &blobs, tag, err);
	}
	rc = rc ?: oci_import(store, name, &layout.image, &blobs, err);
	oci_image_fini(&layout.image);
	json_decref(layout.list);
	return rc;
}
