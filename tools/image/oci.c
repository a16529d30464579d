/* Finds this host's image below an index or a manifest. */
#include "tools/image/oci.h"

#include "tools/image/oci_json.h"
#include "vmm/base/fd.h"

/* Each level holds its parsed index in memory. */
#define MAX_NESTING 4U
#define BEST_RANK 2U

struct search {
	const struct oci_blobs *blobs;
	struct oci_image *image;
	struct err *err;
	unsigned documents_read, nesting;
	struct buf other_platforms;
};

static int read_blob(const struct oci_blobs *blobs, const struct oci_descriptor *blob,
		     struct buf *text, struct err *err)
{
	SCOPED_FD fd = blobs->open(blobs->context, blob, err);

	if (fd < 0)
		return fd;

	int rc = oci_read_json(fd, blob->size, text, err);
	if (rc < 0)
		return err_wrap(err, rc, "%s", blob->digest.text);
	return digest_verify(&blob->digest, buf_slice(text), err);
}

static int load_document(struct search *search, const json_t *descriptor, enum oci_role role,
			 json_t **document)
{
	struct err *err = search->err;
	struct oci_descriptor blob;
	SCOPED_BUF text = {0};

	if (++search->documents_read > OCI_MAX_DOCUMENTS)
		return err_set(err, EFBIG, "finding the image exceeds the limit of %u documents",
			       OCI_MAX_DOCUMENTS);
	int rc = oci_parse_descriptor(descriptor, role, &blob, err)
			 ?: read_blob(search->blobs, &blob, &text, err);
	if (rc < 0)
		return rc;
	if (role == OCI_MANIFEST)
		search->image->digest = blob.digest;
	rc = oci_json_parse(buf_slice(&text), document, err);
	return rc < 0 ? err_wrap(err, rc, "%s", blob.digest.text) : 0;
}

static int parse_layers(const json_t *layers, struct oci_image *image, struct err *err)
{
	int rc = oci_count_layers(layers, image, err);
	uint64_t total = 0;

	for (size_t i = 0; rc == 0 && i < image->layer_count; i++) {
		const json_t *layer = json_array_get(layers, i);
		const char *type = oci_json_string(layer, "mediaType") ?: "tar";

		/* The content tells its compression: tools are known to mislabel that. */
		if (!strstr(type, "tar") || strstr(type, "encrypted"))
			return err_set(err, EMEDIUMTYPE, "layers of type %.100s are not supported",
				       type);
		rc = oci_parse_descriptor(layer, OCI_LAYER, &image->layers[i], err);
		total += image->layers[i].size;
	}
	return rc ?: oci_check_size(OCI_LAYER, total, err);
}

static int resolve_manifest(struct search *search, const json_t *manifest)
{
	const json_t *descriptor = json_object_get(manifest, "config");
	const char *type = oci_json_string(descriptor, "mediaType") ?: ".image.";
	json_auto_t *config = NULL;

	if (json_object_get(manifest, "fsLayers"))
		return err_set(search->err, EMEDIUMTYPE,
			       "it has Docker's obsolete schema 1 (convert it with `skopeo copy`)");
	if (!descriptor)
		return err_set(search->err, EINVAL, "its manifest names no configuration");
	if (!strstr(type, ".image."))
		return err_set(search->err, EMEDIUMTYPE, "it is %.100s, not a container image",
			       type);

	int rc = parse_layers(json_object_get(manifest, "layers"), search->image, search->err)
			 ?: load_document(search, descriptor, OCI_CONFIG, &config);
	if (rc < 0)
		return rc;
	if (!oci_platform_rank(config)) {
		oci_platform_list(&search->other_platforms, config);
		return -ENOEXEC;
	}
	return oci_parse_config(config, search->image, search->err);
}

static int resolve_document(struct search *search, const json_t *document);

/* Tries the entries that have this rank. One that names no platform may hold any. */
static int resolve_entries(struct search *search, const json_t *entries, unsigned rank)
{
	int rc = -ENOEXEC;

	for (size_t i = 0; rc == -ENOEXEC && i < json_array_size(entries); i++) {
		const json_t *entry = json_array_get(entries, i);
		const json_t *platform = json_object_get(entry, "platform");
		json_auto_t *document = NULL;

		if (oci_is_artifact(entry) ||
		    rank != (json_is_object(platform) ? oci_platform_rank(platform) : 1))
			continue;
		if (rank == 0)
			oci_platform_list(&search->other_platforms, platform);
		else
			rc = load_document(search, entry, OCI_MANIFEST, &document)
				     ?: resolve_document(search, document);
	}
	return rc;
}

/* -ENOEXEC, with no message, if nothing in it is for this host. */
static int resolve_document(struct search *search, const json_t *document)
{
	const json_t *entries = json_object_get(document, "manifests");
	int rc = -ENOEXEC;

	if (!entries)
		return resolve_manifest(search, document);
	if (++search->nesting > MAX_NESTING)
		return err_set(search->err, EFBIG, "its indexes nest deeper than the limit of %u",
			       MAX_NESTING);
	for (unsigned rank = BEST_RANK + 1; rc == -ENOEXEC && rank-- > 0;)
		rc = resolve_entries(search, entries, rank);
	search->nesting--;
	return rc;
}

int oci_resolve_json(const struct oci_blobs *blobs, const json_t *document, struct oci_image *image,
		     struct err *err)
{
	struct search search = {.blobs = blobs, .image = image, .err = err};
	int rc = resolve_document(&search, document);

	if (rc == -ENOEXEC && search.other_platforms.len)
		rc = oci_platform_error(&search.other_platforms, err);
	else if (rc == -ENOEXEC)
		rc = err_set(err, ENOENT, "its index lists no image");
	buf_free(&search.other_platforms);
	return rc;
}

int oci_resolve(const struct oci_blobs *blobs, struct slice document, struct oci_image *image,
		struct err *err)
{
	json_auto_t *root = NULL;
	int rc = oci_check_size(OCI_MANIFEST, document.len, err);

	rc = rc ?: digest_of(document, &image->digest, err);
	rc = rc ?: oci_json_parse(document, &root, err);
	return rc ?: oci_resolve_json(blobs, root, image, err);
}

void oci_image_fini(struct oci_image *image)
{
	buf_free(&image->config);
}
