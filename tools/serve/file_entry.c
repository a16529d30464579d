#include "tools/serve/file_entry.h"

#include <inttypes.h>

#include "guest/entry.h"

/* Without ".", ".." and doubled or final slashes. */
static json_t *clean_path(const char *path)
{
	SCOPED_BUF clean = {0};

	for (size_t len; *path; path += len + (path[len] == '/')) {
		len = strcspn(path, "/");
		if (len == 2 && !strncmp(path, "..", 2)) {
			while (clean.len && clean.data[--clean.len] != '/')
				continue;
		} else if (len > 1 || (len && *path != '.')) {
			buf_append(&clean, "/", 1);
			buf_append(&clean, path, len);
		}
	}
	return clean.failed ? NULL : json_text(clean.len ? buf_slice(&clean) : slice_of_str("/"));
}

/* NULL for those that E2B has no name for. */
static const char *type_name(uint64_t type)
{
	return type == FILE_REGULAR     ? "FILE_TYPE_FILE"
	       : type == FILE_DIRECTORY ? "FILE_TYPE_DIRECTORY"
	       : type == FILE_SYMLINK   ? "FILE_TYPE_SYMLINK"
					: NULL;
}

static json_t *permissions_of(const struct agent_entry *entry)
{
	static const char letters[] = "?-dLpScD?"; /* by type, as Go prints them */
	char text[] = "-rwxrwxrwx";

	text[0] = letters[entry->type];
	for (unsigned i = 1; text[i]; i++)
		if (!(entry->mode & 01000 >> i))
			text[i] = '-';
	return json_string(text);
}

static json_t *name_or_number(struct fields *in, uint16_t tag, uint32_t id)
{
	const char *name = get_str_or(in, tag, NULL);

	return name ? json_text(slice_of_str(name)) : json_sprintf("%" PRIu32, id);
}

/* NULL if there is none. */
static json_t *metadata_of(struct slice rest)
{
	json_t *metadata = NULL;

	for (struct slice value; field_next_tagged(&rest, TAG_ATTRIBUTE, &value);) {
		const char *text = value_str(value), *equals = text ? strchr(text, '=') : NULL;

		if (!equals || strncmp(text, METADATA_PREFIX, strlen(METADATA_PREFIX)) != 0)
			continue;
		text += strlen(METADATA_PREFIX);
		metadata = metadata ?: json_object();
		/* This leaves out a key that is not UTF-8. */
		json_object_setn_new(metadata, text, (size_t)(equals - text),
				     json_text(slice_of_str(equals + 1)));
	}
	return metadata;
}

/* The type of a link that leads somewhere is that of its destination. */
static void describe_link(json_t *json, struct fields *in, const char *target)
{
	const char *type = type_name(get_u64_or(in, TAG_RESOLVED_TYPE, 0));

	json_object_set_new(json, "isSymlink", json_true());
	json_object_set_new(json, "symlinkTarget",
			    json_text(slice_of_str(get_str_or(in, TAG_RESOLVED, target))));
	if (type)
		json_object_set_new(json, "type", json_string(type));
}

json_t *file_entry_json(struct slice payload)
{
	struct fields in = fields_of(payload);
	struct agent_entry entry;

	/* JSON can take many times the room. */
	if (payload.len > 2 * AGENT_CHUNK_BYTES || !agent_entry_get(payload, &entry))
		return NULL;

	json_auto_t *path = clean_path(get_str(&in, TAG_PATH));

	if (!path || in.bad)
		return NULL;

	const char *name = strrchr(json_string_value(path), '/');
	json_t *json =
		json_pack("{s:s, s:O, s:s*, s:o, s:i, s:o, s:o, s:o, s:o, s:o*}", "name",
			  name[1] ? name + 1 : name, "path", path, "type", type_name(entry.type),
			  "size", json_sprintf("%" PRIu64, min_u64(entry.size, INT64_MAX)), "mode",
			  (int)(entry.mode & 0777), "permissions", permissions_of(&entry), "owner",
			  name_or_number(&in, TAG_OWNER, entry.uid), "group",
			  name_or_number(&in, TAG_GROUP, entry.gid), "modifiedTime",
			  json_time(entry.mtime_ns > 0 ? (uint64_t)entry.mtime_ns : 1), "metadata",
			  metadata_of(payload));

	if (json && entry.target)
		describe_link(json, &in, entry.target);
	return json;
}

json_t *file_change_json(struct slice payload)
{
	static const char *const types[] = {
		[CHANGE_CREATE] = "EVENT_TYPE_CREATE",    [CHANGE_WRITE] = "EVENT_TYPE_WRITE",
		[CHANGE_REMOVE] = "EVENT_TYPE_REMOVE",    [CHANGE_RENAME] = "EVENT_TYPE_RENAME",
		[CHANGE_ATTRIBUTES] = "EVENT_TYPE_CHMOD",
	};
	struct fields in = fields_of(payload);
	const char *type = types[get_u64_max(&in, TAG_CHANGE, ARRAY_LEN(types) - 1)];
	const char *name = get_str(&in, TAG_CHANGED);

	if (in.bad || !type || strlen(name) >= PATH_MAX)
		return NULL;
	return json_pack("{s:o, s:s, s:o*}", "name", json_text(slice_of_str(name)), "type", type,
			 "entry", file_entry_json(payload));
}
