#include "tools/remote/witness.h"

#include <unistd.h>

#include "snapshot/sidecar.h"
#include "vmm/base/text.h"

/* Beyond these, asking for each chunk is quicker, since that happens in parallel. */
#define MOST_WITNESSES 4
#define FEWEST_DOUBTS 3

/* Leaves "" unless it is in this bucket. */
static void read_key(const struct store *store, uint64_t layer_id, const struct s3 *bucket,
		     struct store_path *key)
{
	char url[PATH_MAX] = {0};
	size_t len = strlen(s3_url(bucket));

	key->text[0] = '\0';
	if (readlinkat(store->dir, store_id_path("layers", layer_id, WITNESS_SUFFIX).text, url,
		       sizeof(url) - 1) < 0 ||
	    strncmp(url, s3_url(bucket), len) != 0 || url[len] != '/')
		return;

	const char *rest = url + len + 1;

	/* Unless it is KIND/NAME, it belongs to another prefix, which has chunks of its own. */
	if (strchr(rest, '/') && strchr(rest, '/') == strrchr(rest, '/'))
		text_copy(key->text, sizeof(key->text), rest);
}

void witness_note(const struct store *store, const struct content *content, const struct s3 *bucket,
		  const char *key)
{
	SCOPED_BUF url = {0};

	buf_printf(&url, "%s/%s", s3_url(bucket), key);
	for (size_t i = 0; !url.failed && i < content->layer_count; i++) {
		struct store_path path =
			store_id_path("layers", content->layer[i].id, WITNESS_SUFFIX);

		unlinkat(store->dir, path.text, 0);
		ignore_failure(symlinkat((const char *)url.data, store->dir, path.text));
	}
}

static size_t count_doubts(const struct extent_map *map, const bool *present)
{
	size_t count = 0;
	uint32_t last = EXTENT_UNKNOWN;

	for (size_t i = 0; i < map->count; i++) {
		uint32_t chunk = map->extent[i].layer;

		if (!extent_has_data(&map->extent[i]))
			continue;
		count += chunk != last && !present[chunk];
		last = chunk;
	}
	return count;
}

/* The key that may settle most, or "" if none is worth a request. It is struck off the list. */
static struct store_path choose(struct store_path *keys, const struct remote_manifest *remote,
				const bool *present)
{
	size_t layers = remote->manifest.content.layer_count, most = FEWEST_DOUBTS - 1;
	size_t doubts[CONTENT_MAX_LAYERS] = {0};
	struct store_path best = {""};

	for (size_t i = 0; i < layers; i++) {
		size_t first = 0;

		while (strcmp(keys[first].text, keys[i].text) != 0)
			first++;
		doubts[first] += keys[i].text[0] ? count_doubts(&remote->chunk_map[i], present) : 0;
		if (doubts[first] > most) {
			most = doubts[first];
			best = keys[i];
		}
	}
	for (size_t i = 0; i < layers; i++)
		if (!strcmp(keys[i].text, best.text))
			keys[i].text[0] = '\0';
	return best;
}

static int ask(struct transfer *transfer, const char *key, const struct chunk_table *chunks,
	       bool *present, struct err *err)
{
	SCOPED_STORED_MANIFEST witness = {0};
	int rc = transfer_get_manifest(transfer, key, NULL, &witness, err);

	for (uint32_t i = 0; !rc && i < chunks->count; i++)
		present[i] |= chunk_table_find(&witness.remote.chunks, &chunks->chunk[i]) !=
			      EXTENT_UNKNOWN;
	return rc == -EHOSTUNREACH ? rc : 0;
}

int witness_ask(const struct store *store, const struct content *content,
		const struct remote_manifest *remote, struct transfer *transfer, bool *present,
		struct err *err)
{
	struct store_path keys[CONTENT_MAX_LAYERS] = {0};
	int rc = 0;

	for (size_t i = 0; i < content->layer_count; i++)
		read_key(store, content->layer[i].id, transfer->bucket, &keys[i]);
	for (int asked = 0; !rc && asked < MOST_WITNESSES; asked++) {
		struct store_path key = choose(keys, remote, present);

		if (!key.text[0])
			break;
		rc = ask(transfer, key.text, &remote->chunks, present, err);
	}
	return rc;
}
