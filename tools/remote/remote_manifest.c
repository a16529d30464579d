#include "tools/remote/remote_manifest.h"

#include <inttypes.h>
#include <stdio.h>
#include <zstd.h>

#include "vmm/base/text.h"

#define MAGIC "vmm-push"
#define MAGIC_BYTES 8
#define HEADER_BYTES 12 /* the magic and a u32 version */

enum {
	REMOTE_KIND = 1,
	REMOTE_MANIFEST = 2,
	REMOTE_CHUNKS = 3,
	REMOTE_CHUNK_MAP = 4,
	REMOTE_SANDBOX_ID = 5,
	REMOTE_RECORD = 6,
	REMOTE_ORIGINS = 7,
};

const char *remote_kind_name(enum remote_kind kind)
{
	return (const char *const[]){"image", "snapshot", "sandbox"}[kind];
}

const char *remote_kind_folder(enum remote_kind kind)
{
	return (const char *const[]){"images", "snapshots", "sandboxes"}[kind];
}

struct chunk_key chunk_key(const uint8_t hash[CHUNK_HASH_BYTES])
{
	struct chunk_key key;
	char *at = key.text + snprintf(key.text, sizeof(key.text), "chunks/%02x/", hash[0]);

	for (size_t i = 0; i < CHUNK_HASH_BYTES; i++)
		at += snprintf(at, 3, "%02x", hash[i]);
	return key;
}

void remote_manifest_free(struct remote_manifest *remote)
{
	manifest_free(&remote->manifest);
	chunk_table_free(&remote->chunks);
	for (size_t i = 0; i < CONTENT_MAX_LAYERS; i++)
		extents_free(&remote->chunk_map[i]);
}

static void encode_body(const struct remote_manifest *remote, struct buf *out)
{
	put_u64(out, REMOTE_KIND, remote->kind);

	size_t begun = put_begin(out, REMOTE_MANIFEST);

	manifest_encode_unsummed(&remote->manifest, out);
	put_end(out, begun);
	begun = put_begin(out, REMOTE_CHUNKS);
	chunk_table_encode(&remote->chunks, out);
	put_end(out, begun);
	for (size_t i = 0; i < remote->manifest.content.layer_count; i++) {
		begun = put_begin(out, REMOTE_CHUNK_MAP);
		extents_encode(&remote->chunk_map[i], out);
		put_end(out, begun);
	}
	begun = put_begin(out, REMOTE_ORIGINS);
	for (size_t i = 0; i < remote->manifest.content.layer_count; i++)
		buf_append(out, &(uint64_t){htole64(remote->origin[i])}, sizeof(uint64_t));
	put_end(out, begun);
	if (remote->kind != REMOTE_SANDBOX)
		return;
	put_str(out, REMOTE_SANDBOX_ID, remote->record.id);
	begun = put_begin(out, REMOTE_RECORD);
	sandbox_record_encode(&remote->record, out);
	put_end(out, begun);
}

void remote_manifest_encode(const struct remote_manifest *remote, struct buf *out)
{
	uint8_t header[HEADER_BYTES] = MAGIC;
	SCOPED_BUF body = {0};

	encode_body(remote, &body);
	store_le32(header + MAGIC_BYTES, REMOTE_MANIFEST_VERSION);
	buf_append(out, header, sizeof(header));

	size_t room = ZSTD_compressBound(body.len);
	uint8_t *to = buf_reserve(out, room);
	ZSTD_CCtx *zstd = ZSTD_createCCtx();

	out->failed |= body.failed || body.len > REMOTE_MANIFEST_MAX_BYTES || !zstd;
	if (!out->failed) {
		ZSTD_CCtx_setParameter(zstd, ZSTD_c_checksumFlag, 1);

		size_t len = ZSTD_compress2(zstd, to, room, body.data, body.len);

		out->failed = ZSTD_isError(len);
		out->len += out->failed ? 0 : len;
	}
	ZSTD_freeCCtx(zstd);
}

static int damaged(const char *how, struct err *err)
{
	return err_set(err, EBADMSG, "its manifest is damaged: %s (push it again, with --replace)",
		       how);
}

int remote_manifest_unpack(struct slice bytes, struct buf *body, struct err *err)
{
	if (bytes.len < HEADER_BYTES || memcmp(bytes.data, MAGIC, MAGIC_BYTES) != 0)
		return damaged("it has no header", err);

	uint32_t version = load_le32(bytes.data + MAGIC_BYTES);
	struct slice frame = {bytes.data + HEADER_BYTES, bytes.len - HEADER_BYTES};
	unsigned long long len = ZSTD_getFrameContentSize(frame.data, frame.len);

	if (version > REMOTE_MANIFEST_VERSION)
		return err_set(err, EPROTONOSUPPORT,
			       "its format is version %" PRIu32
			       ", newer than this vmm's %d (upgrade vmm)",
			       version, REMOTE_MANIFEST_VERSION);
	if (!version || !len || len > REMOTE_MANIFEST_MAX_BYTES)
		return damaged("its header is wrong", err);
	if (!buf_reserve(body, len))
		return err_sys(err, ENOMEM, "cannot read its manifest");
	if (ZSTD_decompress(body->data, len, frame.data, frame.len) != len)
		return damaged("it is cut short, or fails its checksum", err);
	body->len = len;
	return 0;
}

static bool decode_chunks(struct remote_manifest *remote, struct fields *in)
{
	const struct content *content = &remote->manifest.content;
	struct slice rest = in->all, map;

	if (chunk_table_decode(&remote->chunks, get_bytes(in, REMOTE_CHUNKS)))
		return false;
	get_exact(in, REMOTE_ORIGINS, remote->origin, content->layer_count * sizeof(uint64_t));
	for (size_t i = 0; i < content->layer_count; i++) {
		remote->origin[i] = le64toh(remote->origin[i]);
		if (content->layer[i].pages > MAX_DISK / PAGE_BYTES ||
		    !field_next_tagged(&rest, REMOTE_CHUNK_MAP, &map) ||
		    chunk_map_decode(&remote->chunk_map[i], map, &remote->chunks,
				     content->layer[i].pages))
			return false;
	}
	return true;
}

static int decode_record(struct remote_manifest *remote, struct fields *in, struct err *err)
{
	struct sandbox_record *record = &remote->record;
	const struct manifest *manifest = &remote->manifest;

	get_str_into(in, REMOTE_SANDBOX_ID, record->id, sizeof(record->id));
	if (!sandbox_is_id(record->id))
		return -EBADMSG;

	int rc = sandbox_record_decode(record, get_bytes(in, REMOTE_RECORD), err);

	if (rc)
		return rc;
	if (record->listing != SANDBOX_LISTED || record->cpus != manifest->cpus ||
	    record->memory != manifest_bytes(manifest, SPACE_MEMORY) ||
	    record->disk < manifest_bytes(manifest, SPACE_DISK) ||
	    record->idle_pause_ms > LONGEST_DURATION_MS ||
	    check_shape(record->cpus, record->memory, record->disk, err) ||
	    policy_check(&record->policy, record->memory, err) ||
	    (record->name[0] && store_check_name("sandbox", record->name, err)) ||
	    (record->from[0] && store_check_name("image", record->from, err)))
		return -EBADMSG;
	return 0;
}

static bool fits_its_kind(const struct remote_manifest *remote)
{
	const struct manifest *manifest = &remote->manifest;

	if (remote->kind != REMOTE_IMAGE)
		return manifest->machine.len;
	return !manifest->cpus && manifest_bytes(manifest, SPACE_DISK) <= MAX_DISK;
}

int remote_manifest_parse(struct remote_manifest *remote, struct slice body, struct err *err)
{
	struct fields in = fields_of(body);
	int rc = manifest_decode_unsummed(&remote->manifest, get_bytes(&in, REMOTE_MANIFEST), err);

	remote->kind = (enum remote_kind)get_u64_max(&in, REMOTE_KIND, REMOTE_KIND_COUNT - 1);
	if (!rc && remote->kind == REMOTE_SANDBOX)
		rc = decode_record(remote, &in, err);
	if (rc == -EPROTONOSUPPORT)
		return rc;
	if (rc || !fits_its_kind(remote) || !decode_chunks(remote, &in) || in.bad)
		return damaged("a field is out of range", err);
	return 0;
}

int remote_manifest_decode(struct remote_manifest *remote, struct slice bytes, struct err *err)
{
	SCOPED_BUF body = {0};
	int rc = remote_manifest_unpack(bytes, &body, err);

	return rc ? rc : remote_manifest_parse(remote, buf_slice(&body), err);
}
