#include "tools/image/oci_json.h"

#include <unistd.h>

#include "snapshot/image_config.h"
#include "tools/image/arch.h"
#include "vmm/base/text.h"

#define MAX_LIST_BYTES 400

int oci_read_json(int fd, uint64_t size, struct buf *text, struct err *err)
{
	if (!buf_reserve(text, size + 1))
		return err_set(err, ENOMEM, "out of memory");
	while (text->len < size) {
		ssize_t len = read(fd, text->data + text->len, size - text->len);

		if (len < 0)
			return err_sys(err, errno, "cannot read it");
		if (len == 0)
			return err_set(err, EBADMSG, "it is truncated");
		text->len += (size_t)len;
	}
	return 0;
}

int oci_json_parse(struct slice text, json_t **root, struct err *err)
{
	static const char byte_order_mark[] = "\xef\xbb\xbf";
	size_t skip = text.len >= 3 && memcmp(text.data, byte_order_mark, 3) == 0 ? 3 : 0;
	json_error_t error;

	/* NULs occur in the history of real images. oci_json_string keeps them out of the rest. */
	*root = json_loadb(text.len ? (const char *)text.data + skip : "", text.len - skip,
			   JSON_ALLOW_NUL, &error);
	if (!*root)
		return err_set(err, EINVAL, "it is not valid JSON: line %d: %s", error.line,
			       error.text);
	return 0;
}

static const char *whole_string(const json_t *value)
{
	const char *text = json_string_value(value);

	return text && strlen(text) == json_string_length(value) ? text : NULL;
}

const char *oci_json_string(const json_t *object, const char *key)
{
	return whole_string(json_object_get(object, key));
}

int oci_check_size(enum oci_role role, uint64_t size, struct err *err)
{
	uint64_t limit = role == OCI_LAYER ? IMAGE_MAX_DATA_BYTES : OCI_MAX_JSON_BYTES;

	if (size > limit)
		return err_set(err, EFBIG, "%s exceeds the limit of %s",
			       role == OCI_LAYER ? "the size of the layers" : "a JSON document",
			       format_size(limit).text);
	return 0;
}

int oci_parse_descriptor(const json_t *json, enum oci_role role, struct oci_descriptor *descriptor,
			 struct err *err)
{
	const json_t *size = json_object_get(json, "size");

	*descriptor = (struct oci_descriptor){role, .size = (uint64_t)json_integer_value(size)};
	if (!json_is_integer(size) || json_integer_value(size) < 0)
		return err_set(err, EINVAL, "a descriptor has no valid size");
	return digest_parse(oci_json_string(json, "digest"), &descriptor->digest, err)
		       ?: oci_check_size(role, descriptor->size, err);
}

int oci_count_layers(const json_t *layers, struct oci_image *image, struct err *err)
{
	if (json_array_size(layers) > OCI_MAX_LAYERS)
		return err_set(err, EFBIG, "its %zu layers exceed the limit of %u",
			       json_array_size(layers), OCI_MAX_LAYERS);
	image->layer_count = json_array_size(layers);
	return 0;
}

static bool has_string(const json_t *object, const char *key, const char *wanted)
{
	return strcmp(oci_json_string(object, key) ?: "", wanted) == 0;
}

bool oci_is_artifact(const json_t *descriptor)
{
	const char *type = oci_json_string(descriptor, "artifactType");

	/* Some tools give an ordinary image the type of its configuration. */
	return (type && !strstr(type, ".image.")) ||
	       has_string(json_object_get(descriptor, "platform"), "os", "unknown") ||
	       has_string(json_object_get(descriptor, "annotations"), "vnd.docker.reference.type",
			  "attestation-manifest");
}

unsigned oci_platform_rank(const json_t *platform)
{
	const char *variant = oci_json_string(platform, "variant") ?: "";
	const struct arch_names *host = arch_of_host();

	if (!has_string(platform, "os", "linux") ||
	    !(has_string(platform, "architecture", host->oci) ||
	      has_string(platform, "architecture", host->machine)))
		return 0;
	/* Later variants need instructions that a guest may lack. */
	return !variant[0] || strcmp(variant, host->variant) == 0 ? 2 : 1;
}

void oci_platform_list(struct buf *list, const json_t *platform)
{
	const char *variant = oci_json_string(platform, "variant") ?: "";

	if (list->len < MAX_LIST_BYTES)
		buf_printf(list, "%s%.20s/%.20s%s%.20s", list->len ? ", " : "",
			   oci_json_string(platform, "os") ?: "unknown",
			   oci_json_string(platform, "architecture") ?: "unknown",
			   variant[0] ? "/" : "", variant);
}

int oci_platform_error(const struct buf *list, struct err *err)
{
	const char *host = arch_of_host()->oci;

	return err_set(err, ENOEXEC,
		       "wrong architecture: it is for %s, and this host runs linux/%s (get or "
		       "build it with --platform linux/%s)",
		       list->len ? (const char *)list->data : "another platform", host, host);
}

const json_t *oci_diff_ids(const json_t *config)
{
	return json_object_get(json_object_get(config, "rootfs"), "diff_ids");
}

static int put_setting(struct buf *out, uint16_t tag, const json_t *value)
{
	const char *text = whole_string(value);

	if (!text)
		return -EINVAL;
	if (tag == CONFIG_WORKDIR && text[0] && text[0] != '/') {
		size_t begun = put_begin(out, tag);

		buf_append(out, "/", 1);
		buf_append(out, text, strlen(text) + 1);
		put_end(out, begun);
	} else if (text[0] || tag == CONFIG_ENTRYPOINT || tag == CONFIG_CMD) {
		put_str(out, tag, text);
	}
	return 0;
}

static int put_settings(struct buf *out, const json_t *settings, struct err *err)
{
	static const struct {
		const char *key;
		uint16_t tag;
		bool is_list;
	} known[] = {
		{"Env", CONFIG_ENV, true},    {"WorkingDir", CONFIG_WORKDIR, false},
		{"User", CONFIG_USER, false}, {"Entrypoint", CONFIG_ENTRYPOINT, true},
		{"Cmd", CONFIG_CMD, true},
	};

	for (size_t i = 0; i < ARRAY_LEN(known); i++) {
		const json_t *value = json_object_get(settings, known[i].key);
		int rc = 0;

		if (known[i].is_list && json_is_array(value))
			for (size_t at = 0; rc == 0 && at < json_array_size(value); at++)
				rc = put_setting(out, known[i].tag, json_array_get(value, at));
		else if (value && !json_is_null(value))
			rc = put_setting(out, known[i].tag, value);
		if (rc < 0)
			return err_set(err, rc, "the %s of its configuration is malformed",
				       known[i].key);
	}
	return 0;
}

int oci_parse_config(const json_t *config, struct oci_image *image, struct err *err)
{
	size_t listed = json_array_size(oci_diff_ids(config));

	if (!oci_platform_rank(config)) {
		SCOPED_BUF list = {0};

		oci_platform_list(&list, config);
		return oci_platform_error(&list, err);
	}
	if (listed != image->layer_count)
		return err_set(err, EINVAL, "it has %zu layers, but its configuration lists %zu",
			       image->layer_count, listed);

	int rc = put_settings(&image->config, json_object_get(config, "config"), err);
	if (rc < 0)
		return rc;
	if (image->digest.text[0])
		put_str(&image->config, CONFIG_DIGEST, image->digest.text);
	if (image->config.failed)
		return err_set(err, ENOMEM, "out of memory");
	return image_config_check(buf_slice(&image->config), err);
}
