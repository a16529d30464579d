#include "guest/trust.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "guest/path.h"
#include "vmm/base/fd.h"

#define MAX_BUNDLE_BYTES (16 * MIB)
#define LONE_CERTIFICATE "/run/vmm/authority.crt"
#define COPY_TEMPLATE "/run/vmm/bundle-XXXXXX"
#define DEBIAN_ANCHOR "/usr/local/share/ca-certificates/vmm-sandbox.crt"
#define DEBIAN_LINKS "/etc/ssl/certs"
#define DEBIAN_LINK_NAME "vmm-sandbox.pem"
#define RED_HAT_ANCHOR "/etc/pki/ca-trust/source/anchors/vmm-sandbox.crt"

/* Some are links to others, which does no harm. The first is made if there is none. */
static const char *const bundles[] = {
	"/etc/ssl/certs/ca-certificates.crt",
	"/etc/pki/tls/certs/ca-bundle.crt",
	"/etc/ssl/ca-bundle.pem",
	"/etc/ssl/cert.pem",
};

static const char *const bundle_variables[] = {
	"SSL_CERT_FILE",     "REQUESTS_CA_BUNDLE",
	"PIP_CERT",          "CURL_CA_BUNDLE",
	"GIT_SSL_CAINFO",    "AWS_CA_BUNDLE",
	"CARGO_HTTP_CAINFO", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
};

/* These add to a program's own authorities. */
static const char *const certificate_variables[] = {"NODE_EXTRA_CA_CERTS", "DENO_CERT"};

struct change {
	struct slice old, new;
};

/* O_NONBLOCK, because the guest may have put a FIFO there. */
static int open_file(const char *path, int flags)
{
	SCOPED_FD fd = open(path, flags | O_NONBLOCK | O_NOCTTY | O_CLOEXEC, 0644);
	struct stat file;

	if (fd < 0 || fstat(fd, &file))
		return -errno;
	return S_ISREG(file.st_mode) ? fd_take(&fd) : -EINVAL;
}

/* Returns how many bytes at the start are as they were. */
static size_t edit(struct buf *text, struct change change)
{
	size_t unchanged = text->len;
	uint8_t *found = text->len && change.old.len
				 ? memmem(text->data, text->len, change.old.data, change.old.len)
				 : NULL;

	if (found) {
		unchanged = (size_t)(found - text->data);
		text->len -= change.old.len;
		memmove(found, found + change.old.len, text->len - unchanged);
	}
	if (!change.new.len ||
	    (text->len && memmem(text->data, text->len, change.new.data, change.new.len)))
		return unchanged;
	if (text->len && text->data[text->len - 1] != '\n')
		buf_append(text, "\n", 1);
	buf_append(text, change.new.data, change.new.len);
	return unchanged;
}

/* The copy is writable, so later changes are made in place. */
static int show_copy(const char *path, const struct buf *text)
{
	char copy[] = COPY_TEMPLATE;
	SCOPED_FD fd = mkostemp(copy, O_CLOEXEC);

	if (fd < 0)
		return -errno;

	int rc = fd_write_all(fd, text->data, text->len);

	if (!rc && (fchmod(fd, 0644) || mount(copy, path, NULL, MS_BIND, NULL)))
		rc = -errno;
	if (rc)
		unlink(copy);
	return rc;
}

static int write_in_place(const char *path, const struct buf *text, size_t from)
{
	SCOPED_FD fd = open_file(path, O_WRONLY);
	int rc = fd < 0 ? fd : 0;

	if (!rc && from < text->len)
		rc = fd_pwrite_all(fd, text->data + from, text->len - from, from);
	return !rc && ftruncate(fd, (off_t)text->len) ? -errno : rc;
}

/* -ENOENT if there is no such bundle. */
static int update_bundle(const char *path, struct change change)
{
	SCOPED_FD fd = open_file(path, O_RDONLY);
	SCOPED_BUF text = {0};
	int rc = fd < 0 ? -ENOENT : fd_read_to_end(fd, &text, MAX_BUNDLE_BYTES);

	if (rc)
		return rc;

	size_t old_len = text.len, unchanged = edit(&text, change);

	if (text.failed)
		return -ENOMEM;
	if (unchanged == old_len && text.len == old_len)
		return 0;
	if (!text.len && !unlink(path)) /* it was made for the authority alone */
		return 0;
	/* The root may be read-only, or full. */
	return write_in_place(path, &text, unchanged) ? show_copy(path, &text) : 0;
}

static int replace_file(const char *path, struct slice content)
{
	unlink(path);
	if (!content.len)
		return 0;

	SCOPED_FD fd = open_file(path, O_WRONLY | O_CREAT | O_EXCL);

	return fd < 0 ? fd : fd_write_all(fd, content.data, content.len);
}

static int create_file(const char *path, struct slice content)
{
	int rc = content.len ? agent_make_parents(path, AGENT_OWNER_UNCHANGED) : 0;

	return rc ? rc : replace_file(path, content);
}

static void set_variables(struct buf *environment, const char *const *names, size_t count,
			  const char *value)
{
	for (size_t i = 0; i < count; i++) {
		size_t begun = put_begin(environment, TAG_ENV);

		buf_append(environment, names[i], strlen(names[i]));
		buf_append(environment, "=", 1);
		buf_append(environment, value, strlen(value) + 1);
		put_end(environment, begun);
	}
}

/* update-ca-certificates makes one to the anchor, and others, named by hashes, to that. */
static void remove_links(void)
{
	DIR *dir = unlink(DEBIAN_LINKS "/" DEBIAN_LINK_NAME) ? NULL : opendir(DEBIAN_LINKS);

	if (!dir)
		return;
	for (struct dirent *entry; (entry = readdir(dir));) {
		char target[sizeof(DEBIAN_LINK_NAME) + 1] = "";

		if (readlinkat(dirfd(dir), entry->d_name, target, sizeof(target) - 1) > 0 &&
		    !strcmp(target, DEBIAN_LINK_NAME))
			unlinkat(dirfd(dir), entry->d_name, 0);
	}
	closedir(dir);
}

/* Sets `chosen` to the bundle that programs are pointed at. */
static int update_files(struct change change, const char **chosen, struct err *err)
{
	int rc = replace_file(LONE_CERTIFICATE, change.new);

	if (rc)
		return err_sys(err, rc, "cannot write " LONE_CERTIFICATE);
	for (size_t i = 0; i < ARRAY_LEN(bundles); i++) {
		rc = update_bundle(bundles[i], change);
		if (rc && rc != -ENOENT && change.new.len)
			return err_sys(err, rc, "cannot add the sandbox's certificate to %s",
				       bundles[i]);
		if (!rc && !*chosen)
			*chosen = bundles[i];
	}
	if (!*chosen && change.new.len)
		*chosen = create_file(bundles[0], change.new) ? LONE_CERTIFICATE : bundles[0];
	/* For the tools that rebuild a bundle, which cannot run where these cannot be written. */
	create_file(DEBIAN_ANCHOR, change.new);
	replace_file(RED_HAT_ANCHOR, change.new);
	if (!change.new.len)
		remove_links();
	return 0;
}

int agent_trust_set(struct agent_trust *trust, const char *pem, struct err *err)
{
	struct change change = {buf_slice(&trust->certificate), slice_of_str(pem)};
	const char *bundle = NULL;

	if (change.old.len == change.new.len &&
	    (!change.new.len || !memcmp(change.old.data, pem, change.new.len)))
		return 0;

	int rc = update_files(change, &bundle, err);

	if (rc)
		return rc;
	trust->certificate.len = trust->environment.len = 0;
	if (!change.new.len)
		return 0;
	buf_append(&trust->certificate, pem, change.new.len);
	set_variables(&trust->environment, bundle_variables, ARRAY_LEN(bundle_variables), bundle);
	set_variables(&trust->environment, certificate_variables, ARRAY_LEN(certificate_variables),
		      LONE_CERTIFICATE);
	return trust->certificate.failed || trust->environment.failed
		       ? err_sys(err, ENOMEM, "cannot keep the sandbox's certificate")
		       : 0;
}
