#include "snapshot/collect.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "snapshot/build_cache.h"
#include "snapshot/sandbox_dir.h"
#include "snapshot/staging.h"
#include "snapshot/stamps.h"
#include "snapshot/trail.h"
#include "vmm/base/fd.h"

#define HOUSEKEEPING_WAIT_NS (500 * NS_PER_MS)

void id_set_add(struct buf *set, uint64_t id)
{
	buf_append(set, &id, sizeof(id));
}

static int compare_ids(const void *a, const void *b)
{
	uint64_t left = *(const uint64_t *)a, right = *(const uint64_t *)b;

	return (left > right) - (left < right);
}

void id_set_sort(struct buf *set)
{
	if (set->len)
		qsort(set->data, set->len / sizeof(uint64_t), sizeof(uint64_t), compare_ids);
}

bool id_set_has(const struct buf *set, uint64_t id)
{
	return set->len && bsearch(&id, set->data, set->len / sizeof(id), sizeof(id), compare_ids);
}

struct walk {
	const struct store *store;
	const char *folder;
	reference_visit_fn *visit;
	void *context;
};

static int visit_if_reference(void *context, const char *name)
{
	const struct walk *walk = context;
	struct store_path path = store_path(walk->folder, name);

	return store_reference_id(walk->store, path.text) ? walk->visit(walk->context, path.text)
							  : 0;
}

static int visit_if_there(struct walk *walk)
{
	int rc = store_each(walk->store, walk->folder, visit_if_reference, walk);

	return rc == -ENOENT || rc == -ENOTDIR ? 0 : rc;
}

static int visit_subfolder(void *context, const char *name)
{
	struct walk walk = *(const struct walk *)context;
	struct store_path folder = store_path(walk.folder, name);

	walk.folder = folder.text;
	return visit_if_there(&walk); /* it may just have been removed */
}

int store_each_reference(const struct store *store, reference_visit_fn *visit, void *context)
{
	static const char *const folders[] = {"images", "snapshots", "templates"};
	static const char *const made_on_first_use[] = {BUILDS_FOLDER, STAGING_FOLDER};
	struct walk walk = {store, KEPT_FOLDER, visit, context};
	int rc = visit_if_there(&walk);

	for (size_t i = 0; !rc && i < ARRAY_LEN(made_on_first_use); i++) {
		walk.folder = made_on_first_use[i];
		if ((rc = store_each(store, walk.folder, visit_subfolder, &walk)) == -ENOENT)
			rc = 0;
	}
	for (size_t i = 0; !rc && i < ARRAY_LEN(folders); i++) {
		walk.folder = folders[i];
		rc = store_each(store, walk.folder, visit_if_reference, &walk);
	}
	walk.folder = "sandboxes";
	return rc ? rc : store_each(store, walk.folder, visit_subfolder, &walk);
}

static bool is_in(const char *path, const char *folder)
{
	return !strncmp(path, folder, strlen(folder));
}

void describe_reference(const char *path, struct err *what, struct err *removal)
{
	const char *name = strchr(path, '/') + 1;
	int len = (int)strcspn(name, "/");
	const char *kind = is_in(path, "images/")      ? "image"
			   : is_in(path, "snapshots/") ? "snapshot"
			   : is_in(path, "templates/") ? "template"
						       : "sandbox";
	bool is_sandbox = is_in(path, "sandboxes/");

	err_format(what, 0, "%s %.*s", kind, len, name);
	err_format(removal, 0, "vmm %s%srm %.*s", is_sandbox ? "" : kind, is_sandbox ? "" : " ",
		   len, name);
	if (is_in(path, BUILDS_FOLDER)) {
		err_format(what, 0, "a cached step of image %.*s", len, name);
		err_format(removal, 0, "vmm gc");
	}
	if (is_in(path, STAGING_FOLDER)) {
		err_format(what, 0, "a pull");
		err_format(removal, 0, "vmm gc");
	}
	if (is_in(path, KEPT_FOLDER)) {
		err_format(what, 0, "the kept copy of sandbox %.*s", len, name);
		err_format(removal, 0, "rm $VMM_HOME/%s", path);
	}
	store_restore_name(what->text);
	store_restore_name(removal->text);
}

struct marks {
	struct store *store;
	bool thorough;
	struct buf images, manifests, layers;
	int failure; /* the first reference that could not be followed */
	struct err *err;
	struct collection *removed;
	const char *folder;
	const struct buf *needed; /* the ids to keep in it */
	struct buf garbage;       /* paths, each ending with a NUL */
};

static bool has_its_images(struct marks *marks, const struct manifest *template)
{
	struct slice rest = buf_slice(&template->attachments);

	id_set_sort(&marks->images);
	for (struct attachment one; attachment_next(&rest, &one);)
		if (!id_set_has(&marks->images, one.image_id))
			return false;
	return id_set_has(&marks->images, template->image_id);
}

static bool is_spent_template(struct marks *marks, int rc, const struct manifest *template)
{
	if (rc)
		return rc == -EBADMSG;
	return !has_its_images(marks, template) ||
	       (!template->durable &&
		strcmp(template->boot_id, store_boot_id(marks->store)) != 0) ||
	       (marks->thorough && !stamps_are_current(buf_slice(&template->boot_files)));
}

static int mark(void *context, const char *path)
{
	struct marks *marks = context;
	SCOPED_MANIFEST manifest = {0};
	struct err cause, what, removal;
	uint64_t id = store_reference_id(marks->store, path);

	/* Hundreds of sandboxes may stand on one snapshot. */
	if (is_in(path, "sandboxes/") && marks->manifests.len &&
	    memmem(marks->manifests.data, marks->manifests.len, &id, sizeof(id)))
		return 0;

	int rc = store_read(marks->store, path, &manifest, &cause);

	if (rc == -ENOENT)
		return 0;
	/* It only spares a download. */
	if (rc && is_in(path, KEPT_FOLDER) && !unlinkat(marks->store->dir, path, 0))
		return 0;
	if (is_in(path, "templates/") && is_spent_template(marks, rc, &manifest) &&
	    !unlinkat(marks->store->dir, path, 0))
		return 0;
	/* A build boots its image before it names it. */
	if (is_in(path, "images/") || (is_in(path, BUILDS_FOLDER) && !manifest.cpus))
		id_set_add(&marks->images, id);
	id_set_add(&marks->manifests, id);
	for (size_t i = 0; !rc && i < manifest.content.layer_count; i++)
		id_set_add(&marks->layers, manifest.content.layer[i].id);
	if (rc && !marks->failure) {
		describe_reference(path, &what, &removal);
		marks->failure =
			err_set(marks->err, rc,
				"cannot tell which layers %s needs, so all were kept: %s (to "
				"give it up: %s)",
				what.text, cause.text, removal.text);
	}
	return 0;
}

static int sync_sandbox(void *store, const char *id)
{
	struct err ignored;
	int rc = store_sync(store, sandbox_folder(id).text, &ignored);

	return rc == -ENOENT ? 0 : rc;
}

/* Or a power cut could bring back a reference, or an old manifest, whose files are gone. */
static int sync_references(struct marks *marks)
{
	static const char *const folders[] = {"manifests", "images", "snapshots", "templates",
					      "sandboxes"};
	struct err ignored;
	int rc = store_each(marks->store, "sandboxes", sync_sandbox, marks->store);

	for (size_t i = 0; !rc && i < ARRAY_LEN(folders); i++)
		rc = store_sync(marks->store, folders[i], &ignored);

	return rc;
}

static int note_if_garbage(void *context, const char *name)
{
	struct marks *marks = context;
	struct store_path path = store_path(marks->folder, name);
	uint64_t id = store_parse_id(name);

	if (id && !id_set_has(marks->needed, id))
		buf_append(&marks->garbage, path.text, strlen(path.text) + 1);
	return marks->garbage.failed ? -ENOMEM : 0;
}

static int list_garbage(struct marks *marks, const char *folder, struct buf *needed)
{
	marks->folder = folder;
	marks->needed = needed;
	id_set_sort(needed);
	return store_each(marks->store, folder, note_if_garbage, marks);
}

static int remove_garbage(struct marks *marks)
{
	const char *paths = (const char *)marks->garbage.data;

	for (size_t at = 0; at < marks->garbage.len; at += strlen(paths + at) + 1) {
		struct stat status;

		if (!fstatat(marks->store->dir, paths + at, &status, AT_SYMLINK_NOFOLLOW) &&
		    !unlinkat(marks->store->dir, paths + at, 0)) {
			marks->removed->files++;
			if (status.st_nlink == 1 || !is_in(paths + at, BLOBS_FOLDER))
				marks->removed->bytes += (uint64_t)status.st_blocks * 512;
		} else if (errno != ENOENT) { /* another collection may have it too */
			return -errno;
		}
	}
	return 0;
}

int store_collect(struct store *store, bool thorough, uint64_t lock_deadline,
		  struct collection *removed, struct err *err)
{
	struct marks marks = {.store = store, .thorough = thorough, .err = err, .removed = removed};

	*removed = (struct collection){0};
	sandbox_dir_sweep(store);
	staging_sweep(store, thorough);
	if (thorough) {
		trail_prune(store);
		build_cache_drop(store, NULL);
	}

	SCOPED_FD lock = store_lock_exclusive(store, lock_deadline, err);

	if (lock < 0)
		return lock;

	int rc = store_each_reference(store, mark, &marks);

	if (!rc && (marks.images.failed || marks.manifests.failed || marks.layers.failed))
		rc = -ENOMEM;
	if (!rc && !(rc = list_garbage(&marks, "manifests", &marks.manifests)))
		rc = remove_garbage(&marks);
	marks.garbage.len = 0;
	if (!rc && !marks.failure)
		rc = list_garbage(&marks, "layers", &marks.layers);
	if (!rc && !faccessat(store->dir, BLOBS_FOLDER, F_OK, 0))
		rc = list_garbage(&marks, BLOBS_FOLDER, &marks.images);
	/* With their manifests gone nothing can come to need these, so the slow part holds up
	 * nobody. */
	fd_close(&lock);
	if (!rc && marks.garbage.len && !(rc = sync_references(&marks)))
		rc = remove_garbage(&marks);
	buf_free(&marks.garbage);
	buf_free(&marks.images);
	buf_free(&marks.manifests);
	buf_free(&marks.layers);
	return rc ? err_sys(err, rc, "cannot collect garbage in %s", store->path) : marks.failure;
}

void store_collect_if_free(struct store *store)
{
	struct collection removed;
	struct err ignored; /* `vmm gc` reports what is wrong */

	ignore_failure(store_collect(store, false, monotonic_ns() + HOUSEKEEPING_WAIT_NS, &removed,
				     &ignored));
}
