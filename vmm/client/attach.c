#include "vmm/client/attach.h"

#include <stdlib.h>
#include <zlib.h>

#include "vmm/base/text.h"

#define READ_ONLY_SUFFIX ":ro"
#define WRITABLE_SUFFIX ":rw"

struct spec {
	char image[NAME_BYTES];
	char path[ATTACHMENT_PATH_MAX_CHARS + 1];
};

static bool ends_with(const char *text, const char *suffix)
{
	return strlen(text) >= strlen(suffix) &&
	       !strcmp(text + strlen(text) - strlen(suffix), suffix);
}

static bool is_within(const char *path, const char *folder)
{
	size_t len = strlen(folder);

	return !strncmp(path, folder, len) && (!path[len] || path[len] == '/');
}

/* Leaves one slash before each component, and none after the last. */
static int read_path(struct spec *spec, const char *at, const char *end, struct err *err)
{
	size_t used = 0;

	for (size_t len; (at += strspn(at, "/")) < end; at += len) {
		len = min_u64(strcspn(at, "/"), (size_t)(end - at));
		if (len <= 2 && !strncmp(at, "..", len))
			return err_set(err, EINVAL, "its path may not hold . or ..");
		if (used + 1 + len > ATTACHMENT_PATH_MAX_CHARS)
			return err_set(err, ENAMETOOLONG, "its path may have at most %d bytes",
				       ATTACHMENT_PATH_MAX_CHARS);
		spec->path[used++] = '/';
		memcpy(spec->path + used, at, len);
		used += len;
	}
	spec->path[used] = '\0';
	return 0;
}

static bool hides_the_system(const char *path)
{
	static const char *const mounted[] = {"/dev", "/proc", "/run", "/sys"};

	for (size_t i = 0; i < ARRAY_LEN(mounted); i++)
		if (is_within(path, mounted[i]))
			return true;
	return !path[0] || !strcmp(path, "/etc");
}

static int read_spec(struct spec *spec, const char *text, struct err *err)
{
	/* A name may hold colons and slashes, but the path starts where the two meet. */
	const char *colon = strstr(text, ":/"), *end = text + strlen(text);

	if (!colon || colon == text || colon - text > NAME_MAX_CHARS)
		return err_set(err, EINVAL,
			       "it needs an image and an absolute path, such as dataset:/data");
	if (text[0] == '/' || text[0] == '.')
		return err_set(
			err, EINVAL,
			"it takes an image, not a folder (make one with vmm image import, or "
			"use --copy)");
	if (ends_with(colon, WRITABLE_SUFFIX))
		return err_set(err, EINVAL, "an attached image is always read-only (use --copy)");
	if (ends_with(colon, READ_ONLY_SUFFIX))
		end -= strlen(READ_ONLY_SUFFIX);
	*(char *)mempcpy(spec->image, text, (size_t)(colon - text)) = '\0';

	int rc = read_path(spec, colon + 1, end, err);

	if (!rc && hides_the_system(spec->path))
		return err_set(
			err, EINVAL,
			"the guest needs /, /etc, and all in /dev, /proc, /run and /sys (pick "
			"another path)");
	return rc;
}

static int by_path(const void *a, const void *b)
{
	return strcmp(((const struct spec *)a)->path, ((const struct spec *)b)->path);
}

int attach_parse(const char *const *specs, struct buf *list, struct err *err)
{
	struct spec read[MAX_ATTACHMENTS];
	size_t count = 0;

	for (; specs[count]; count++) {
		if (count == MAX_ATTACHMENTS)
			return err_set(err, E2BIG, "--attach may be given at most %d times",
				       MAX_ATTACHMENTS);

		int rc = read_spec(&read[count], specs[count], err);

		if (rc)
			return err_wrap(err, rc, "--attach %.300s", specs[count]);
	}
	qsort(read, count, sizeof(*read), by_path);
	for (size_t i = 0; i < count; i++) {
		for (size_t earlier = 0; earlier < i; earlier++)
			if (is_within(read[i].path, read[earlier].path))
				return err_set(err, EINVAL,
					       "--attach: %s and %s overlap (give each image a "
					       "folder of its own)",
					       read[earlier].path, read[i].path);
		attachment_put(list, &(struct attachment){read[i].image, read[i].path, 0, 0});
	}
	return list->failed ? err_sys(err, ENOMEM, "cannot read --attach") : 0;
}

static int look_up(struct store *store, struct attachment *attachment, struct err *err)
{
	SCOPED_MANIFEST image = {0};
	int rc = store_check_name("image", attachment->image, err);

	if (!rc)
		rc = store_load(store, store_path("images", attachment->image).text, &image, err);
	if (rc == -ENOENT)
		return err_set(
			err, rc,
			"there is no such image (vmm image ls lists them, and vmm image import "
			"makes one from a folder)");
	attachment->image_id = image.id;
	attachment->pages = image.content.map[SPACE_DISK].pages;
	return rc;
}

int attach_look_up(struct store *store, struct slice wanted, struct buf *list, struct err *err)
{
	for (struct attachment one; attachment_next(&wanted, &one);) {
		int rc = look_up(store, &one, err);

		if (rc)
			return err_wrap(err, rc, "cannot attach %s", one.image);
		attachment_put(list, &one);
	}
	return list->failed ? err_sys(err, ENOMEM, "cannot look up the attached images") : 0;
}

static int explain_mismatch(struct slice held, struct err *err)
{
	SCOPED_BUF spelled = {0};

	for (struct attachment one; attachment_next(&held, &one);) {
		buf_append(&spelled, ", ", spelled.len ? 2 : 0);
		text_escape(&spelled, slice_of_str(one.image), TEXT_ONE_LINE);
		buf_append(&spelled, ":", 1);
		text_escape(&spelled, slice_of_str(one.path), TEXT_ONE_LINE);
	}
	buf_printf(&spelled, "%s", spelled.len ? " as of when it was taken" : "none");
	return err_set(
		err, EINVAL,
		"a snapshot's attachments are fixed (leave out --attach), and this one has %s",
		spelled.failed ? "others" : (const char *)spelled.data);
}

int attach_check_snapshot(struct store *store, const char *reference, struct slice wanted,
			  struct err *err)
{
	SCOPED_MANIFEST snapshot = {0};
	SCOPED_BUF current = {0};
	int rc = store_load(store, reference, &snapshot, err);

	if (rc)
		return rc;
	if (attach_look_up(store, wanted, &current, err) ||
	    !attachments_equal(buf_slice(&current), buf_slice(&snapshot.attachments)))
		return explain_mismatch(buf_slice(&snapshot.attachments), err);
	return 0;
}

uint64_t attach_checksum(struct slice list)
{
	return (uint64_t)crc32_z(0, list.data, list.len) << 32 | adler32_z(1, list.data, list.len);
}
