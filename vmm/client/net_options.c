#include "vmm/client/net_options.h"

#include <ctype.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "vmm/base/fd.h"
#include "vmm/base/text.h"
#include "vmm/client/install.h"
#include "vmm/client/text_file.h"
#include "vmm/net/rule.h"
#include "vmm/net/settings.h"

#define PEM_BEGIN "-----BEGIN CERTIFICATE-----"
#define PEM_END "-----END CERTIFICATE-----"
#define NAME_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_"

static void put_text(struct buf *out, uint16_t tag, struct slice text)
{
	size_t begun = put_begin(out, tag);

	buf_append(out, text.data, text.len);
	buf_append(out, "", 1);
	put_end(out, begun);
}

/* Symbolic links stay as they are, since changing one is a common way to rotate a file. */
static int put_absolute(struct buf *out, uint16_t tag, struct slice path, struct err *err)
{
	SCOPED_BUF whole = {0};
	struct file_path here;

	if (!path.len || path.data[0] != '/') {
		if (!getcwd(here.text, sizeof(here.text)))
			return err_sys(err, errno,
				       "cannot find the current folder (use a whole path)");
		buf_printf(&whole, "%s/", here.text[1] ? here.text : "");
	}
	if (path.len > 2 && !memcmp(path.data, "./", 2))
		path = (struct slice){path.data + 2, path.len - 2};
	buf_append(&whole, path.data, path.len);
	put_text(out, tag, buf_slice(&whole));
	out->failed |= whole.failed;
	return 0;
}

static int read_file(const char *option, const char *path, struct buf *bytes, struct err *err)
{
	int rc = file_read(AT_FDCWD, path, bytes, NET_FILE_MAX_BYTES);

	if (rc == -EFBIG)
		return err_set(err, rc, "%s %s: the file may have at most %s", option, path,
			       format_size(NET_FILE_MAX_BYTES).text);
	if (rc)
		return err_sys(err, rc, "%s: cannot read %s", option, path);
	text_file_decode(bytes);
	return 0;
}

static int add_line(struct rules *rules, struct slice line, struct buf *settings, struct err *err)
{
	const uint8_t *comment = memchr(line.data, '#', line.len);
	SCOPED_BUF rule = {0};

	if (memchr(line.data, '\0', line.len))
		return err_set(err, EINVAL,
			       "this is not text, or is UTF-16 with no BOM (save it as UTF-8)");
	line = text_trim(
		(struct slice){line.data, comment ? (size_t)(comment - line.data) : line.len});
	if (!line.len)
		return 0;
	buf_printf(&rule, "%.*s", (int)line.len, (const char *)line.data);
	put_text(settings, SETTING_ALLOW, line);
	return rule.failed ? err_sys(err, ENOMEM, "cannot read it")
			   : rules_add(rules, (const char *)rule.data, err);
}

int net_parse_allow_file(const char *path, struct slice text, struct buf *settings, struct err *err)
{
	struct rules rules = {0};
	size_t number = 0;
	int rc = 0;

	for (struct slice line; !rc && text_next_line(&text, &line); number++)
		rc = add_line(&rules, line, settings, err);
	rules_free(&rules);
	return rc ? err_wrap(err, rc, "%s, line %zu", path, number) : 0;
}

static int add_allow_file(const char *path, struct buf *settings, struct err *err)
{
	SCOPED_BUF text = {0};
	int rc = read_file("--allow-file", path, &text, err);

	return rc ? rc : net_parse_allow_file(path, buf_slice(&text), settings, err);
}

static bool take_prefix(struct slice *text, const char *prefix)
{
	size_t len = strlen(prefix);

	if (text->len < len || strncasecmp((const char *)text->data, prefix, len) != 0)
		return false;
	*text = (struct slice){text->data + len, text->len - len};
	return true;
}

/* `text` is part of a string. */
static bool is_variable(struct slice text)
{
	return text.len && !isdigit(text.data[0]) &&
	       strspn((const char *)text.data, NAME_CHARACTERS) >= text.len;
}

/* 1 if it is neither =env:VARIABLE nor =file:PATH. */
static int put_source(struct slice source, struct buf *out, struct err *err)
{
	if (take_prefix(&source, "=env:")) {
		if (is_variable(source)) {
			put_text(out, SECRET_VARIABLE, source);
			return 0;
		}
	} else if (take_prefix(&source, "=file:") && source.len) {
		return put_absolute(out, SECRET_FILE, source, err);
	}
	return 1;
}

/* `rest` is at the @ or the comma before one. */
static struct slice take_host(const char **rest)
{
	struct slice host = {(const uint8_t *)*rest + 1, strcspn(*rest + 1, ",")};

	*rest += 1 + host.len;
	return text_trim(host);
}

int net_parse_secret(const char *spec, struct buf *settings, struct err *err)
{
	spec += strspn(spec, " \t");

	const char *at = strrchr(spec, '@');
	struct slice name = {(const uint8_t *)spec, strcspn(spec, "=@")};

	if (!at || !is_variable(name))
		return err_set(
			err, EINVAL,
			"--secret needs NAME@HOST, NAME=env:VARIABLE@HOST or "
			"NAME=file:PATH@HOST, where NAME is a variable's name, never a value");

	size_t begun = put_begin(settings, SETTING_SECRET);
	struct slice source = {name.data + name.len, (size_t)(at - spec) - name.len};

	put_text(settings, SECRET_NAME, name);
	if (!source.len)
		put_text(settings, SECRET_VARIABLE, name);

	int rc = source.len ? put_source(source, settings, err) : 0;

	while (*at)
		put_text(settings, SECRET_HOST, take_host(&at));
	put_end(settings, begun);
	return rc <= 0 ? rc
		       : err_set(err, EINVAL,
				 "--secret %.*s: a value is never taken from the command line (use "
				 "NAME@HOST, NAME=env:VARIABLE@HOST or NAME=file:PATH@HOST)",
				 (int)name.len, (const char *)name.data);
}

/* The same however the two are spelled, so that one header replaces another. */
static void put_header_identity(struct slice header, struct slice host, struct buf *out)
{
	SCOPED_BUF given = {0};
	struct rule rule;
	struct err left_to_the_check;
	size_t begun = put_begin(out, SECRET_NAME);

	for (size_t i = 0; i < header.len; i++)
		buf_printf(out, "%c", tolower(header.data[i]));
	buf_printf(&given, "%.*s", (int)host.len, (const char *)host.data);
	buf_printf(out, "@%s",
		   given.failed || rule_parse((const char *)given.data, &rule, &left_to_the_check)
			   ? "HOST"
			   : rule_format(&rule).text);
	buf_append(out, "", 1);
	put_end(out, begun);
}

int net_parse_header(const char *spec, struct buf *settings, struct err *err)
{
	const char *at = strrchr(spec, '@'), *equals = spec + strcspn(spec, "=@");
	struct slice name = text_trim((struct slice){(const uint8_t *)spec, equals - spec});
	int rc = at ? 0 : 1;

	for (const char *rest = at; !rc && *rest;) {
		struct slice host = take_host(&rest);
		size_t begun = put_begin(settings, SETTING_SECRET);

		put_header_identity(name, host, settings);
		put_text(settings, SECRET_HEADER, name);
		put_text(settings, SECRET_HOST, host);
		rc = put_source((struct slice){(const uint8_t *)equals, at - equals}, settings,
				err);
		put_end(settings, begun);
	}
	return rc <= 0 ? rc
		       : err_set(err, EINVAL,
				 "--header needs NAME=env:VARIABLE@HOST or NAME=file:PATH@HOST: a "
				 "value is never taken from the command line");
}

static bool line_is(struct slice line, const char *text)
{
	return line.len == strlen(text) && !memcmp(line.data, text, line.len);
}

static bool is_base64(struct slice line)
{
	for (size_t i = 0; i < line.len; i++)
		if (!isalnum(line.data[i]) && line.data[i] != '+' && line.data[i] != '/' &&
		    line.data[i] != '=')
			return false;
	return true;
}

int net_parse_certificates(struct slice text, struct buf *pem, struct err *err)
{
	size_t number = 0, found = 0;
	bool inside = false;

	for (struct slice line; text_next_line(&text, &line);) {
		number++;
		line = text_trim(line);
		if (!line.len || (!inside && !line_is(line, PEM_BEGIN)))
			continue;
		if (inside && !line_is(line, PEM_END) && !is_base64(line))
			return err_set(err, EINVAL, "the certificate is damaged at line %zu",
				       number);
		inside = !line_is(line, PEM_END);
		found += !inside;
		buf_printf(pem, "%.*s\n", (int)line.len, (const char *)line.data);
	}
	if (inside)
		return err_set(err, EINVAL, "its last certificate is cut short");
	return found ? 0
		     : err_set(err, EINVAL,
			       "it holds no PEM certificate (for DER, run: openssl x509 -inform "
			       "der)");
}

static int add_certificates(const char *const *paths, struct buf *settings, struct err *err)
{
	SCOPED_BUF pem = {0};

	for (; paths && *paths; paths++) {
		SCOPED_BUF text = {0};
		int rc = read_file("--ca", *paths, &text, err);

		if (rc)
			return rc;
		if ((rc = net_parse_certificates(buf_slice(&text), &pem, err)))
			return err_wrap(err, rc, "--ca %s", *paths);
	}
	if (pem.len)
		put_text(settings, SETTING_CA, buf_slice(&pem));
	settings->failed |= pem.failed;
	return 0;
}

/* As a shell would find it. Whether it can run is checked at each start. */
static int add_program(const char *name, struct buf *settings, struct err *err)
{
	if (strchr(name, '/'))
		return put_absolute(settings, SETTING_ASK, slice_of_str(name), err);
	for (const char *folder = getenv("PATH"); folder && *folder && *name;) {
		size_t len = strcspn(folder, ":");
		SCOPED_BUF path = {0};

		buf_printf(&path, "%.*s/%s", (int)len, folder, name);
		if (len && !path.failed && !check_executable((const char *)path.data))
			return put_absolute(settings, SETTING_ASK, buf_slice(&path), err);
		folder += len + (folder[len] == ':');
	}
	return err_set(err, ENOENT,
		       "--ask: there is no program '%s' in PATH (give its path, such as ./%s)",
		       name, name);
}

static void add_rules(const char *const *rules, uint16_t tag, struct buf *settings)
{
	for (; rules && *rules; rules++)
		put_text(settings, tag, text_trim(slice_of_str(*rules)));
}

int net_options_read(const struct net_options *options, struct buf *settings, struct err *err)
{
	int rc = 0;

	add_rules(options->allow, SETTING_ALLOW, settings);
	for (const char *const *path = options->allow_files; !rc && path && *path; path++)
		rc = add_allow_file(*path, settings, err);
	add_rules(options->deny, SETTING_DENY, settings);
	for (const char *const *spec = options->secrets; !rc && spec && *spec; spec++)
		rc = net_parse_secret(*spec, settings, err);
	for (const char *const *spec = options->headers; !rc && spec && *spec; spec++)
		rc = net_parse_header(*spec, settings, err);
	if (!rc && options->ask)
		rc = add_program(options->ask, settings, err);
	if (options->dns)
		put_text(settings, SETTING_DNS, text_trim(slice_of_str(options->dns)));
	put_str(settings, SETTING_TAP, options->tap);
	if (rc || (rc = add_certificates(options->ca_files, settings, err)))
		return rc;
	if (settings->failed)
		return err_sys(err, ENOMEM, "cannot read the network's options");
	return settings->len ? net_settings_check(buf_slice(settings), err) : 0;
}
