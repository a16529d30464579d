#include "tools/serve/uploads.h"

#include <fcntl.h>
#include <inttypes.h>
#include <microhttpd.h>
#include <nettle/base16.h>
#include <nettle/hmac.h>
#include <nettle/memops.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tools/serve/capacity.h"
#include "tools/serve/fleet/hosts.h"
#include "tools/serve/fleet/sealed.h"
#include "tools/serve/records.h"
#include "tools/serve/router.h"
#include "tools/serve/template.h"
#include "vmm/base/fd.h"
#include "vmm/base/text.h"

#define UPLOADS SERVE_FOLDER "/uploads"
#define DRAFT_MARK '.'
#define MAX_HASH_CHARS 128
/* A key keeps at most this many, and this many times --max-upload. The least recently used go. */
#define MAX_FILES 1000
#define KEPT_MULTIPLE 4
#define URL_SECONDS 3600

/* URLs do not outlive the server, unless every host of a fleet must be able to check them. */
static uint8_t signing_key[SHA256_DIGEST_SIZE];

static struct store_path folder_of(const struct tenant *tenant)
{
	return store_path(UPLOADS, tenant->name);
}

static struct store_path path_of(const struct tenant *tenant, const char *name)
{
	return store_path(folder_of(tenant).text, name);
}

struct sweep {
	const struct store *store;
	const char *folder;
	bool drafts_only;
};

static int sweep_file(void *context, const char *name)
{
	const struct sweep *sweep = context;

	if (!sweep->drafts_only || name[0] == DRAFT_MARK)
		unlinkat(sweep->store->dir, store_path(sweep->folder, name).text, 0);
	return 0;
}

void folder_remove(const struct store *store, const char *folder)
{
	store_each(store, folder, sweep_file, &(struct sweep){store, folder, false});
	unlinkat(store->dir, folder, AT_REMOVEDIR);
}

static int remove_drafts(void *store, const char *owner)
{
	struct store_path folder = store_path(UPLOADS, owner);

	store_each(store, folder.text, sweep_file, &(struct sweep){store, folder.text, true});
	return 0;
}

int uploads_load(struct server *server, struct err *err)
{
	struct store *store = &server->client.store;

	if (server->bucket)
		sealed_derive("URLs for uploads", signing_key);
	else
		random_bytes(signing_key, sizeof(signing_key));
	if (mkdirat(store->dir, UPLOADS, 0700) && errno != EEXIST)
		return err_sys(err, errno, "cannot create %s/" UPLOADS, store->path);
	store_each(store, UPLOADS, remove_drafts, store);
	return 0;
}

bool upload_hash_is_valid(const char *hash)
{
	size_t len = strspn(hash, "0123456789abcdefABCDEF");

	return len && !hash[len] && len <= MAX_HASH_CHARS;
}

int upload_link(const struct server *server, const struct tenant *tenant, const char *hash,
		const char *path)
{
	int dir = server->client.store.dir;

	return linkat(dir, path_of(tenant, hash).text, dir, path, 0) ? -errno : 0;
}

struct signature {
	char text[2 * SHA256_DIGEST_SIZE + 1];
};

static struct signature sign(const char *owner, const char *hash, uint64_t expires,
			     const char *host)
{
	struct signature signature = {0};
	uint8_t digest[SHA256_DIGEST_SIZE];
	struct hmac_sha256_ctx mac;

	hmac_sha256_set_key(&mac, sizeof(signing_key), signing_key);
	hmac_sha256_update(&mac, sizeof(expires), (const uint8_t *)&expires);
	hmac_sha256_update(&mac, strlen(owner) + 1, (const uint8_t *)owner);
	hmac_sha256_update(&mac, strlen(host) + 1, (const uint8_t *)host);
	hmac_sha256_update(&mac, strlen(hash), (const uint8_t *)hash);
	hmac_sha256_digest(&mac, sizeof(digest), digest);
	base16_encode_update(signature.text, sizeof(digest), digest);
	return signature;
}

static int offer_url(struct exchange *exchange)
{
	LOCKED_SHELF(shelf, exchange);
	const char *hash = exchange->parameter[1], *owner = exchange->tenant->name;
	uint64_t expires = clock_ns(CLOCK_REALTIME) / NS_PER_S + URL_SECONDS;
	const char *host = exchange->server->bucket ? hosts_own_id() : "";
	struct label label;

	if (!template_find(exchange, exchange->parameter[0], &label))
		return -ECANCELED;
	if (!upload_hash_is_valid(hash))
		return refuse(exchange, 400, "a hash of files has up to %d hex digits",
			      MAX_HASH_CHARS);

	/* That also makes it the last to be displaced. */
	bool is_present = !utimensat(exchange->server->client.store.dir,
				     path_of(exchange->tenant, hash).text, NULL, 0);

	return reply_json(
		exchange, 201,
		json_pack("{s:b, s:o}", "present", is_present, "url",
			  json_sprintf("%s/uploads/%s/%s?expires=%" PRIu64 "%s%s&signature=%s",
				       exchange->server->url, owner, hash, expires,
				       *host ? "&host=" : "", host,
				       sign(owner, hash, expires, host).text)));
}

int upload_authorize(struct exchange *exchange)
{
	const char *given = exchange_query(exchange, "signature");
	const char *expiry = exchange_query(exchange, "expires");
	const char *host = exchange_query(exchange, "host");
	struct signature shown = {0};
	uint64_t expires;

	if (!given || !expiry || parse_count(expiry, &expires) ||
	    text_copy(shown.text, sizeof(shown.text), given) ||
	    !memeql_sec(
		    shown.text,
		    sign(exchange->parameter[0], exchange->parameter[1], expires, host ? host : "")
			    .text,
		    sizeof(shown.text)) ||
	    expires < clock_ns(CLOCK_REALTIME) / NS_PER_S)
		return refuse(exchange, 401,
			      "this URL's signature is wrong or has expired (ask for another)");

	int rc = tenant_enter(exchange, tenant_named(exchange->parameter[0]));

	exchange->is_trusted = !rc;
	return rc;
}

struct survey {
	const struct store *store;
	const struct tenant *tenant;
	struct buf kept; /* struct kept */
	uint64_t files, bytes;
};

struct kept {
	uint64_t used_ns, bytes;
	char name[MAX_HASH_CHARS + 1];
};

static int survey_file(void *context, const char *name)
{
	struct survey *survey = context;
	struct stat file;

	if (fstatat(survey->store->dir, path_of(survey->tenant, name).text, &file, 0))
		return 0;

	struct kept kept = {(uint64_t)file.st_mtim.tv_sec * NS_PER_S +
				    (uint64_t)file.st_mtim.tv_nsec,
			    (uint64_t)file.st_size, ""};

	survey->files++;
	survey->bytes += kept.bytes;
	if (name[0] != DRAFT_MARK && !text_copy(kept.name, sizeof(kept.name), name))
		buf_append(&survey->kept, &kept, sizeof(kept));
	return 0;
}

static int oldest_first(const void *a, const void *b)
{
	const struct kept *left = a, *right = b;

	return (left->used_ns > right->used_ns) - (left->used_ns < right->used_ns);
}

/* False if uploads that are under way leave no room. */
static bool make_room(const struct server *server, const struct tenant *tenant, uint64_t bytes)
{
	struct survey survey = {&server->client.store, tenant, .files = 1, .bytes = bytes};

	store_each(survey.store, folder_of(tenant).text, survey_file, &survey);

	SCOPED_BUF all = survey.kept;
	struct kept *kept = (struct kept *)all.data;
	size_t count = all.len / sizeof(*kept);

	if (count)
		qsort(kept, count, sizeof(*kept), oldest_first);
	for (size_t i = 0;
	     survey.files > MAX_FILES || survey.bytes / KEPT_MULTIPLE > server->max_upload; i++) {
		if (i == count)
			return false;
		unlinkat(survey.store->dir, path_of(tenant, kept[i].name).text, 0);
		survey.files--;
		survey.bytes -= kept[i].bytes;
	}
	return true;
}

struct draft {
	int fd;
	struct store_path path;
};

static void drop_draft(struct exchange *exchange)
{
	struct draft *draft = exchange->state;

	unlinkat(exchange->server->client.store.dir, draft->path.text, 0);
	fd_close(&draft->fd);
	free(draft);
}

/* It has its whole length from the start, so that it counts. */
static int open_draft(struct exchange *exchange, uint64_t length)
{
	struct shelf *shelf = shelf_of(exchange->server, exchange->tenant);
	struct draft *draft = shelf ? malloc(sizeof(*draft)) : NULL;
	int dir = exchange->server->client.store.dir;
	char name[18] = {DRAFT_MARK};

	if (!draft)
		return -ENOMEM;
	random_hex(name + 1, sizeof(name) - 2);
	*draft = (struct draft){-1, path_of(exchange->tenant, name)};
	exchange->state = draft;
	exchange->release = drop_draft;

	SCOPED_LOCK(&shelf->lock);

	mkdirat(dir, folder_of(exchange->tenant).text, 0700);
	if (!make_room(exchange->server, exchange->tenant, length))
		return refuse(exchange, 429, "this key has too many uploads under way");
	draft->fd = openat(dir, draft->path.text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	return draft->fd < 0 || ftruncate(draft->fd, (off_t)length) ? -errno : 0;
}

static int begin_upload(struct exchange *exchange)
{
	const struct server *server = exchange->server;
	const char *stated = exchange_header(exchange, MHD_HTTP_HEADER_CONTENT_LENGTH);
	uint64_t length;
	int rc = upload_authorize(exchange);

	if (rc)
		return rc;
	if (!stated || parse_count(stated, &length) ||
	    exchange_header(exchange, MHD_HTTP_HEADER_TRANSFER_ENCODING))
		return refuse(exchange, 411, "an upload needs a Content-Length");
	if (length > server->max_upload)
		return refuse(
			exchange, 413,
			"the files of one COPY may take %s (vmm serve --max-upload sets that)",
			format_size(server->max_upload).text);
	if (capacity_host_room(server).disk < server->min_free_disk + length)
		return refuse(exchange, 429, "the host is full: it is short of disk");
	return open_draft(exchange, length);
}

static int receive_piece(struct exchange *exchange, struct slice piece)
{
	return fd_write_all(((struct draft *)exchange->state)->fd, piece.data, piece.len);
}

static int finish_upload(struct exchange *exchange)
{
	struct draft *draft = exchange->state;
	int dir = exchange->server->client.store.dir;

	/* Or a power cut could leave one that is present, and damaged for good. */
	if (fsync(draft->fd) || renameat(dir, draft->path.text, dir,
					 path_of(exchange->tenant, exchange->parameter[1]).text))
		return -errno;
	return reply_empty(exchange, 200);
}

const struct route upload_routes[] = {
	{"GET", "/templates/{}/files/{}", .handle = offer_url, .begin = shelf_begin},
	{"PUT", "/uploads/{}/{}", .handle = finish_upload, .credential = NEEDS_NOTHING,
	 .begin = begin_upload, .receive = receive_piece},
	{0},
};
