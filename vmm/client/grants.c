#include "vmm/client/grants.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "vmm/base/fd.h"
#include "vmm/base/text.h"
#include "vmm/client/install.h"
#include "vmm/client/text_file.h"
#include "vmm/protocol/network.h"

#define AUTHORITY_FILE "authority.pem"
#define AUTHORITY_MAX_BYTES (16 * KIB)
/* Room for the longest value in UTF-16, with white space around it. */
#define SECRET_FILE_MAX_BYTES (4 * NET_SECRET_MAX_BYTES)

static int find_value(struct slice secret, struct buf *storage, struct slice *value,
		      struct err *err)
{
	const char *variable = settings_text(secret, SECRET_VARIABLE);
	const char *path = settings_text(secret, SECRET_FILE);

	if (variable) {
		const char *text = getenv(variable);

		if (!text)
			return err_set(err, ENOENT, "the variable %s is not set here (export it)",
				       variable);
		*value = text_trim(slice_of_str(text));
		return net_check_secret_value(*value, err);
	}
	buf_reserve(storage, SECRET_FILE_MAX_BYTES + 1);

	int rc = file_read(AT_FDCWD, path, storage, SECRET_FILE_MAX_BYTES);

	if (rc && rc != -EFBIG)
		return err_sys(err, rc, "cannot read %s", path);
	*value = rc ? buf_slice(storage) : text_trim(text_file_decode(storage));
	return (rc = net_check_secret_value(*value, err)) ? err_wrap(err, rc, "%s", path) : 0;
}

static int grant_secret(struct slice secret, struct buf *grants, struct err *err)
{
	const char *name = settings_text(secret, SECRET_NAME);
	struct buf storage = {0};
	struct slice value = {0};
	int rc = find_value(secret, &storage, &value, err);

	if (!rc) {
		size_t begun = put_begin(grants, GRANT_SECRET);

		put_str(grants, SECRET_NAME, name);

		size_t value_begun = put_begin(grants, SECRET_VALUE);

		buf_append(grants, value.data, value.len);
		buf_append(grants, "", 1);
		put_end(grants, value_begun);
		put_end(grants, begun);
	}
	secrets_erase(&storage);
	return rc ? err_wrap(err, rc, "%s %s", secret_option(secret), name) : 0;
}

static int generate_authority(int file, struct err *err)
{
	struct file_path program;
	int status = 0, rc = install_path(GATEWAY_PROGRAM, &program, err);

	if (rc)
		return rc;

	pid_t child = fork();

	if (!child) {
		if (dup2(file, STDOUT_FILENO) >= 0)
			execl(program.text, program.text, "authority", NULL);
		_exit(EXIT_VMM_FAILED);
	}
	if (child < 0)
		return err_sys(err, errno, "cannot run %s", program.text);
	while (waitpid(child, &status, 0) < 0 && errno == EINTR)
		continue;
	if (status || lseek(file, 0, SEEK_END) <= 0)
		return err_set(err, EIO, "%s made none", program.text);
	return fsync(file) ? err_sys(err, errno, "cannot flush it") : 0;
}

/* Of several that make one at once, the first to link it wins, and all then read that one. */
static int create_authority(const struct store *store, struct err *err)
{
	struct store_path temporary = store_id_path(".", new_id(), ".authority");
	SCOPED_FD file =
		openat(store->dir, temporary.text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	int rc = file < 0 ? err_sys(err, errno, "cannot write there")
			  : generate_authority(file, err);

	if (!rc && linkat(store->dir, temporary.text, store->dir, AUTHORITY_FILE, 0) &&
	    errno != EEXIST)
		rc = err_sys(err, errno, "cannot write there");
	unlinkat(store->dir, temporary.text, 0);
	if (rc || (rc = store_sync(store, ".", err)))
		return err_wrap(err, rc, "cannot make a certificate authority in %s", store->path);
	return 0;
}

static int put_authority(const struct store *store, struct buf *pem, struct buf *grants,
			 struct err *err)
{
	buf_append(pem, "", 1);

	const char *text = pem->failed ? NULL : value_str(buf_slice(pem));
	char *key = text && text[0] ? strstr(text + 1, "-----BEGIN ") : NULL;

	if (!key)
		return err_set(err, EBADMSG, "%s/" AUTHORITY_FILE " is damaged (remove it)",
			       store->path);
	put_str(grants, GRANT_KEY, key);
	*key = '\0';
	put_str(grants, GRANT_CERTIFICATE, text);
	return 0;
}

static int grant_authority(const struct store *store, struct buf *grants, struct err *err)
{
	struct buf pem = {0};
	int rc = faccessat(store->dir, AUTHORITY_FILE, F_OK, 0) ? create_authority(store, err) : 0;

	if (rc)
		return rc;
	rc = file_read(store->dir, AUTHORITY_FILE, &pem, AUTHORITY_MAX_BYTES);
	rc = rc ? err_sys(err, rc, "cannot read %s/" AUTHORITY_FILE, store->path)
		: put_authority(store, &pem, grants, err);
	secrets_erase(&pem);
	return rc;
}

int grants_resolve(const struct store *store, struct slice settings, enum missing_secret missing,
		   struct buf *grants, struct err *err)
{
	size_t room = 0;
	struct slice secret;

	for (struct slice rest = settings; field_next_tagged(&rest, SETTING_SECRET, &secret);)
		room += secret.len + NET_SECRET_MAX_BYTES + 4ULL * FIELD_HEADER_BYTES;
	if (!room)
		return 0;
	buf_reserve(grants, room + AUTHORITY_MAX_BYTES + 4ULL * FIELD_HEADER_BYTES);
	while (field_next_tagged(&settings, SETTING_SECRET, &secret)) {
		int rc = grant_secret(secret, grants, err);

		if (rc && missing == MISSING_SECRET_FAILS)
			return rc;
		if (rc) {
			err_format(err, 0,
				   "warning: %s; requests that use it will fail until "
				   "vmm net %s gives it",
				   err->text, secret_option(secret));
			err_report(err);
		}
	}

	int rc = grant_authority(store, grants, err);

	return rc || !grants->failed ? rc : err_sys(err, ENOMEM, "cannot read the secrets");
}
