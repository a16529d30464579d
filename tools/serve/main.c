/* vmm-serve: E2B's API, in front of the store. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tools/serve/address.h"
#include "tools/serve/build_job.h"
#include "tools/serve/egress.h"
#include "tools/serve/egress_change.h"
#include "tools/serve/fleet/fleet.h"
#include "tools/serve/hosted.h"
#include "tools/serve/http.h"
#include "tools/serve/keys.h"
#include "tools/serve/source.h"
#include "tools/serve/timer.h"
#include "vmm/base/fd.h"
#include "vmm/base/process.h"

#define FIRST_KEY_NAME "default"
#define MAX_PEM_BYTES (1 * MIB)

static int open_store(struct settings *settings, struct err *err)
{
	struct store *store = &settings->server.client.store;
	char key[KEY_BYTES], *path;
	int rc = store_open(store, err);

	if (rc)
		return rc;
	store_boot_id(store); /* while there is one thread */
	if (mkdirat(store->dir, SERVE_FOLDER, 0700) && errno != EEXIST)
		return err_sys(err, errno, "cannot create %s/" SERVE_FOLDER, store->path);
	if (settings->keys)
		return 0;
	if (asprintf(&path, "%s/" SERVE_FOLDER "/keys", store->path) < 0)
		return err_sys(err, ENOMEM, "cannot start");
	settings->keys = path;
	return settings->add_key ? 0 : keys_add(path, FIRST_KEY_NAME, true, key, err);
}

static int add_key(const struct settings *settings, struct err *err)
{
	char key[KEY_BYTES];
	int rc = keys_add(settings->keys, settings->add_key, false, key, err);

	return rc ? rc : puts(key) < 0;
}

static void print_export(const char *name, const char *value)
{
	printf("export %s='", name);
	for (; *value; value++)
		printf(*value == '\'' ? "'\\%c'" : "%c", *value);
	printf("'\n");
}

static int print_env(struct settings *settings, struct err *err)
{
	SCOPED_BUF lines = {0};
	int rc = keys_read(settings->keys, &lines, err);
	const struct key_line *line = (const struct key_line *)lines.data, *chosen = NULL;

	if (rc || (rc = address_recall(settings, err)))
		return rc;
	for (size_t i = 0; i < lines.len / sizeof(*line); i++)
		if (!strcmp(line[i].name, settings->key_name ? settings->key_name : line[0].name))
			chosen = &line[i];
	if (!chosen)
		return err_set(err, ENOENT, "%s has no key named %s (run: vmm serve --add-key %s)",
			       settings->keys, settings->key_name, settings->key_name);
	print_export("E2B_API_URL", settings->server.url);
	print_export("E2B_SANDBOX_URL", settings->server.url);
	print_export("E2B_DOMAIN", settings->server.domain);
	print_export("E2B_API_KEY", chosen->key);
	return 0;
}

/* The text lasts as long as the server. */
static int read_pem(const char *path, const char **text, struct err *err)
{
	struct buf bytes = {0};
	int rc = path ? file_read(AT_FDCWD, path, &bytes, MAX_PEM_BYTES) : 0;

	if (path)
		buf_append(&bytes, "", 1);
	*text = (const char *)bytes.data;
	return rc || bytes.failed ? err_sys(err, rc ? rc : ENOMEM, "cannot read %s", path) : 0;
}

/* A record lock, since a child between fork and exec would keep an flock. It is never released. */
static int take_store(const struct store *store, struct err *err)
{
	int file = openat(store->dir, SERVE_FOLDER "/lock", O_WRONLY | O_CREAT | O_CLOEXEC, 0600);

	if (file < 0)
		return err_sys(err, errno, "cannot lock %s", store->path);
	if (lockf(file, F_TLOCK, 0))
		return err_set(err, EBUSY, "another vmm serve uses %s (end it, or set VMM_HOME)",
			       store->path);
	return 0;
}

static int serve(struct settings *settings, struct err *err)
{
	struct server *server = &settings->server;
	sigset_t signals = process_block_termination(SIG_BLOCK);
	struct http_options http;
	int rc;

	signal(SIGPIPE, SIG_IGN);
	fd_raise_limit();
	/* Its children must not read what it was started on. */
	if (!freopen("/dev/null", "r", stdin))
		return err_sys(err, errno, "cannot open /dev/null");
	if ((rc = install_path("bin/vmm", &server->program, err)) ||
	    (rc = read_pem(settings->certificate, &http.certificate, err)) ||
	    (rc = read_pem(settings->private_key, &http.key, err)) ||
	    (rc = egress_init(server, err)) || (rc = take_store(&server->client.store, err)) ||
	    (rc = tenants_load(settings->keys, err)) || (rc = fleet_open(server, err)) ||
	    (rc = hosted_load_all(server, err)) || (rc = egress_review_all(err)) ||
	    (rc = sources_load(server, err)) || (rc = build_jobs_load(server, err)))
		return rc;
	if ((http.listener = address_listen(settings, err)) < 0)
		return http.listener;
	if ((rc = fleet_join(server, http.listener, http.certificate, err)) ||
	    (rc = timer_start(err)) || (rc = http_start(server, &http, err)))
		return rc;
	printf("%s\n", server->url);
	fflush(stdout);
	for (int number; sigwait(&signals, &number) || number == SIGHUP;)
		if (tenants_load(settings->keys, err))
			err_report(err);
	/* A second signal does not wait for the drain. */
	sigdelset(&signals, SIGHUP);
	pthread_sigmask(SIG_UNBLOCK, &signals, NULL);
	_exit(fleet_drain(server, err) ? err_report(err) : 0);
}

static int run(int argc, char **argv, struct err *err)
{
	static struct settings settings;
	int rc = settings_parse(argc, argv, &settings, err);

	if (rc || (rc = open_store(&settings, err)))
		return rc;
	return settings.add_key     ? add_key(&settings, err)
	       : settings.print_env ? print_env(&settings, err)
				    : serve(&settings, err);
}

int main(int argc, char **argv)
{
	struct err err;
	/* vmm passes the command's name on. */
	int named = argc > 1 && !strcmp(argv[1], "serve");
	int rc = run(argc - named, argv + named, &err);

	if (rc >= 0 && fflush(stdout))
		rc = err_sys(&err, errno, "cannot write the result");
	return rc < 0 ? err_report(&err) : 0;
}
