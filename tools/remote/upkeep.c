#include "tools/remote/upkeep.h"

#include <inttypes.h>
#include <stdio.h>

#include "tools/remote/collect.h"
#include "tools/remote/options.h"
#include "tools/remote/s3_place.h"
#include "tools/remote/url.h"
#include "vmm/base/json.h"
#include "vmm/base/text.h"

/* A delete's retries must end well within the second half of a marker's life. */
#define PATIENCE_MS 20000
#define SERVER_PREFIX "serve+"

static const char ls_help[] = "Usage: vmm ls [--json] s3://BUCKET[/PREFIX]\n\n"
			      "List the images, snapshots and sandboxes that were pushed there.\n\n"
			      "Options:\n"
			      "  --json      Print each one's kind, name, URL and age, as JSON\n"
			      "  -h, --help  Print this help\n\n"
			      "Example:\n  vmm ls s3://agents/prod\n";

static const char rm_help[] =
	"Usage: vmm rm [--force] s3://BUCKET[/PREFIX]/images|snapshots|sandboxes/NAME\n\n"
	"Remove what was pushed there. Its chunks stay until vmm gc s3://BUCKET/PREFIX.\n\n"
	"Options:\n"
	"  --force     Remove it even if vmm serve pushed it\n"
	"  -h, --help  Print this help\n\n"
	"Example:\n  vmm rm s3://agents/prod/snapshots/ready\n";

static const char gc_help[] = "Usage: vmm gc [--dry-run] [--json] s3://BUCKET[/PREFIX]\n\n"
			      "Remove the chunks that nothing there uses. It is safe beside pushes "
			      "and other collections.\n\n"
			      "Options:\n"
			      "  --dry-run   Only count them\n"
			      "  --json      Print the counts as JSON\n"
			      "  -h, --help  Print this help\n\n"
			      "Example:\n  vmm gc --dry-run s3://agents/prod\n";

static int print_value(json_t *value, struct err *err)
{
	int failed = !value || json_dumpf(value, stdout, JSON_STYLE);

	json_decref(value);
	return failed ? err_sys(err, value ? errno : ENOMEM, "cannot print the result") : 0;
}

/* It is printed as it comes, since a fleet may have millions. */
struct catalog {
	struct s3 *bucket;
	bool json;
	enum remote_kind kind;
	uint64_t count;
	struct err *err;
};

static int print_entry(void *context, const char *key, const struct s3_stamp *stamp)
{
	if (remote_key_is_nested(key))
		return 0;

	struct catalog *catalog = context;
	const char *kind = remote_kind_name(catalog->kind);
	bool is_first = !catalog->count++;
	char name[S3_KEY_BYTES], url[3 * S3_KEY_BYTES];
	SCOPED_BUF safe = {0};

	snprintf(url, sizeof(url), "%s/%s", s3_url(catalog->bucket), key);
	if (catalog->json) {
		text_copy(name, sizeof(name), strchr(key, '/') + 1);
		store_restore_name(name);
		fputs(is_first ? "[" : ", ", stdout);
		return print_value(json_pack("{s:s, s:o, s:o, s:o}", "kind", kind, "name",
					     json_text(slice_of_str(name)), "url",
					     json_text(slice_of_str(url)), "age_s",
					     json_count(stamp->age_s)),
				   catalog->err);
	}
	text_escape(&safe, slice_of_str(url), TEXT_ONE_LINE);
	if (is_first)
		printf("%-8s  %-8s  %s\n", "KIND", "AGE", "URL");
	printf("%-8s  %-8s  %.*s\n", kind, format_duration(stamp->age_s * 1000).text, (int)safe.len,
	       (const char *)safe.data);
	return 0;
}

int ls_command(char **argv, struct err *err)
{
	struct catalog catalog = {.err = err};
	const struct remote_option options[] = {{"--json", .flag = &catalog.json}, {0}};
	const char *url;
	int rc = options_parse(&(struct usage){"ls s3://", ls_help, options, 1}, argv, &url, err);

	if (rc || (rc = s3_open(&catalog.bucket, url, PATIENCE_MS, err)))
		return rc < 0 ? rc : 0;
	for (; !rc && catalog.kind < REMOTE_KIND_COUNT; catalog.kind++)
		rc = s3_list(catalog.bucket, remote_key(catalog.kind, "").text, NULL, print_entry,
			     &catalog, err);
	if (!rc && catalog.json)
		puts(catalog.count ? "]" : "[]");
	s3_close(catalog.bucket);
	return rc;
}

static bool is_a_servers(const struct remote_url *url)
{
	const char *dot = strchr(url->name, '.');
	char id[NAME_BYTES];

	if (url->kind != REMOTE_SANDBOX)
		return !strncmp(url->name, SERVER_PREFIX, strlen(SERVER_PREFIX));
	snprintf(id, sizeof(id), "%.*s", (int)strcspn(url->name, "."), url->name);
	return dot && sandbox_is_id(id);
}

static int remove_manifest(const char *text, bool is_forced, struct err *err)
{
	struct remote_url url;
	struct s3 *bucket;
	int rc = remote_url_parse(text, &url, err);

	if (rc)
		return rc;
	if (url.kind == REMOTE_KIND_COUNT)
		return err_set(
			err, EINVAL,
			"it is not in images/, snapshots/ or sandboxes/ (use a URL from vmm ls "
			"s3://BUCKET/PREFIX)");
	if (is_a_servers(&url) && !is_forced)
		return err_set(err, EPERM,
			       "vmm serve pushed it, and it may be a tenant's only copy (delete it "
			       "through the API, or give --force)");
	if ((rc = s3_open(&bucket, url.base, PATIENCE_MS, err)))
		return rc;

	struct store_path key = remote_key(url.kind, url.name);

	rc = s3_head(bucket, key.text, NULL, err) ?: s3_delete(bucket, key.text, err);
	if (rc == -ENOENT)
		err_format(err, 0, "the bucket has nothing by that name (see: vmm ls %s)",
			   s3_url(bucket));
	s3_close(bucket);
	return rc;
}

int rm_command(char **argv, struct err *err)
{
	bool is_forced = false;
	const struct remote_option options[] = {{"--force", .flag = &is_forced}, {0}};
	const char *url;
	int rc = options_parse(&(struct usage){"rm s3://", rm_help, options, 1}, argv, &url, err);

	if (rc)
		return rc < 0 ? rc : 0;
	rc = remove_manifest(url, is_forced, err);
	return rc ? err_wrap(err, rc, "cannot remove %.300s", url) : 0;
}

static int print_collection(const struct bucket_collection *result, bool is_dry_run, bool json,
			    struct err *err)
{
	if (!json) {
		printf("%s %" PRIu64 " chunks, %s %s; %" PRIu64 " in use take %s\n",
		       is_dry_run ? "would remove" : "removed", result->removed,
		       is_dry_run ? "freeing" : "freed", format_size(result->freed_bytes).text,
		       result->kept, format_size(result->kept_bytes).text);
		return 0;
	}

	/* `problems` is as for a local store. Here the first one is an error. */
	int rc = print_value(json_pack("{s:o, s:o, s:o, s:o, s:b, s:[]}", "removed_files",
				       json_count(result->removed), "freed_bytes",
				       json_count(result->freed_bytes), "kept_files",
				       json_count(result->kept), "kept_bytes",
				       json_count(result->kept_bytes), "dry_run", is_dry_run,
				       "problems"),
			     err);

	putchar('\n');
	return rc;
}

int gc_command(char **argv, struct err *err)
{
	bool is_dry_run = false, json = false;
	const struct remote_option options[] = {
		{"--dry-run", .flag = &is_dry_run}, {"--json", .flag = &json}, {0}};
	struct bucket_collection result;
	struct s3 *bucket;
	const char *url;
	int rc = options_parse(&(struct usage){"gc s3://", gc_help, options, 1}, argv, &url, err);

	if (rc || (rc = s3_open(&bucket, url, PATIENCE_MS, err)))
		return rc < 0 ? rc : 0;
	rc = bucket_collect(bucket, is_dry_run, &result, err);
	s3_close(bucket);
	return rc ?: print_collection(&result, is_dry_run, json, err);
}
