#include "tools/image/choice.h"

#include <stdio.h>

#include "tools/image/oci_json.h"

#define MAX_LIST_BYTES 450
#define MAX_TAG_BYTES 512

/* An entry's names, the most telling first; NULL after the last. */
static const char *name_of(const json_t *entry, size_t index)
{
	const json_t *tags = json_object_get(entry, "RepoTags");
	const json_t *notes = json_object_get(entry, "annotations");
	const char *others[] = {
		oci_json_string(notes, "io.containerd.image.name"),
		oci_json_string(notes, "org.opencontainers.image.ref.name"),
		oci_json_string(entry, "digest"),
		oci_json_string(entry, "Config"),
	};

	if (index < json_array_size(tags))
		return json_string_value(json_array_get(tags, index)) ?: "";
	index -= json_array_size(tags);
	for (size_t i = 0; i < ARRAY_LEN(others); i++)
		if (others[i] && index-- == 0)
			return others[i];
	return NULL;
}

static bool is_same_name(const char *name, const char *tag)
{
	return strcmp(name, tag) == 0;
}

/* As "debian" and "latest" both are of "docker.io/library/debian:latest". */
static bool is_short_form(const char *name, const char *tag)
{
	char with_latest[MAX_TAG_BYTES];

	snprintf(with_latest, sizeof(with_latest), "%s:latest", tag);
	for (; *name; name += strcspn(name, "/:"), name += *name != '\0')
		if (strcmp(name, tag) == 0 || strcmp(name, with_latest) == 0)
			return true;
	return false;
}

static void select_entries(const json_t *entries, const char *tag,
			   bool (*matches)(const char *name, const char *tag), json_t *selected)
{
	for (size_t i = 0; i < json_array_size(entries); i++) {
		json_t *entry = json_array_get(entries, i);
		bool is_wanted = !tag;
		const char *name;

		for (size_t at = 0; !is_wanted && (name = name_of(entry, at)); at++)
			is_wanted = matches(name, tag);
		if (is_wanted && !oci_is_artifact(entry))
			json_array_append(selected, entry);
	}
}

/* One image is listed once for each of its tags, or once for each of its platforms. */
static bool is_one_image(const json_t *entries)
{
	const json_t *first = json_array_get(entries, 0);
	bool same_digest = true, same_name = true;

	for (size_t i = 1; i < json_array_size(entries); i++) {
		const json_t *entry = json_array_get(entries, i);
		const char *name = name_of(entry, 0) ?: "", *first_name = name_of(first, 0) ?: "";
		bool are_nameless = !name_of(entry, 1) && !name_of(first, 1);

		same_digest &= json_equal(json_object_get(entry, "digest"),
					  json_object_get(first, "digest"));
		same_name &= json_object_get(entry, "platform") &&
			     !json_equal(json_object_get(entry, "platform"),
					 json_object_get(first, "platform")) &&
			     (are_nameless || is_same_name(name, first_name));
	}
	return same_digest || same_name;
}

static const char *list_names(const json_t *entries, struct buf *list)
{
	size_t i = 0;

	for (; i < json_array_size(entries) && list->len < MAX_LIST_BYTES; i++)
		buf_printf(list, "%s%.150s", i ? ", " : "",
			   name_of(json_array_get(entries, i), 0) ?: "?");
	if (i < json_array_size(entries))
		buf_printf(list, " and %zu more", json_array_size(entries) - i);
	return list->len ? (const char *)list->data : "";
}

int choose_image(json_t *entries, const char *tag, struct err *err)
{
	json_auto_t *images = json_array(), *chosen = json_array();
	SCOPED_BUF list = {0};

	select_entries(entries, NULL, NULL, images);
	if (json_array_size(images) == 0)
		return err_set(err, ENOENT, "it lists no image");
	select_entries(images, tag, is_same_name, chosen);
	if (json_array_size(chosen) == 0)
		select_entries(images, tag, is_short_form, chosen);
	if (json_array_size(chosen) == 0)
		return err_set(err, ENOENT, "it has no image tagged %.100s (it has %s)", tag ?: "",
			       list_names(images, &list));
	if (!is_one_image(chosen))
		return err_set(err, EINVAL, "it holds several images (choose one with --tag: %s)",
			       list_names(chosen, &list));
	json_array_clear(entries);
	return json_array_extend(entries, chosen) ? err_set(err, ENOMEM, "out of memory") : 0;
}
