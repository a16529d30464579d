#include "tools/serve/records.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tools/serve/reply.h"
#include "tools/serve/shape.h"
#include "vmm/base/fd.h"
#include "vmm/base/text.h"

#define DRAFT_PREFIX "."

static struct store_path path_of(const char *folder, const char *prefix, const char *name)
{
	struct store_path path;

	snprintf(path.text, sizeof(path.text), SERVE_FOLDER "/%s/%s%s", folder, prefix, name);
	return path;
}

int record_save(const struct server *server, const char *folder, const char *name, json_t *record,
		bool durable, struct err *err)
{
	const struct store *store = &server->client.store;
	struct store_path draft = path_of(folder, DRAFT_PREFIX, name);
	SCOPED_BUF text = {0};

	json_object_set_new(record, "version", json_integer(RECORD_VERSION));
	append_json(&text, json_incref(record));
	if (text.failed || text.len > RECORD_MAX_BYTES)
		return err_set(err, EFBIG, "the settings may take at most %s",
			       format_size(RECORD_MAX_BYTES).text);

	SCOPED_FD file =
		openat(store->dir, draft.text, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
	int rc = file < 0 ? -errno : fd_write_all(file, text.data, text.len);

	if (!rc && ((durable && fsync(file)) ||
		    renameat(store->dir, draft.text, store->dir, path_of(folder, "", name).text)))
		rc = -errno;
	if (rc) {
		unlinkat(store->dir, draft.text, 0);
		return err_sys(err, rc, "cannot write to the server's store");
	}
	return durable ? store_sync(store, path_of(folder, "", "").text, err) : 0;
}

void record_remove(const struct server *server, const char *folder, const char *name)
{
	unlinkat(server->client.store.dir, path_of(folder, "", name).text, 0);
}

json_t *record_read(const struct server *server, const char *folder, const char *name)
{
	SCOPED_BUF text = {0};

	if (file_read(server->client.store.dir, path_of(folder, "", name).text, &text,
		      RECORD_MAX_BYTES) ||
	    !text.len)
		return NULL;

	json_auto_t *record = json_loadb((const char *)text.data, text.len, 0, NULL);

	return count_member(record, "version", 0) == RECORD_VERSION ? json_incref(record) : NULL;
}

struct loading {
	struct server *server;
	const char *folder;
	record_fn *take;
};

static int load_one(void *context, const char *name)
{
	const struct loading *loading = context;
	const struct store *store = &loading->server->client.store;
	struct store_path path = path_of(loading->folder, "", name);
	struct stat file;
	struct err err;

	/* A draft, or one that a power cut caught, was never meant to outlive that. */
	if (name[0] == DRAFT_PREFIX[0] ||
	    (!fstatat(store->dir, path.text, &file, 0) && !file.st_size)) {
		record_remove(loading->server, loading->folder, name);
		return 0;
	}

	json_auto_t *record = record_read(loading->server, loading->folder, name);
	int rc = record ? loading->take(loading->server, name, record, &err)
			: err_set(&err, EBADMSG, "it is damaged, or from a newer vmm");

	if (rc) {
		err_format_prefix(&err, "ignoring %s/%s", store->path, path.text);
		err_report(&err);
	}
	return 0;
}

int records_load(struct server *server, const char *folder, record_fn *take, struct err *err)
{
	const struct store *store = &server->client.store;
	struct store_path path = path_of(folder, "", "");

	if (mkdirat(store->dir, path.text, 0700) && errno != EEXIST)
		return err_sys(err, errno, "cannot create %s/%s", store->path, path.text);

	int rc = store_each(store, path.text, load_one, &(struct loading){server, folder, take});

	return rc ? err_sys(err, rc, "cannot read %s/%s", store->path, path.text) : 0;
}
