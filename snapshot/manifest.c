#include "snapshot/manifest.h"

#include <inttypes.h>
#include <zlib.h>

#include "vmm/base/fd.h"
#include "vmm/base/fields.h"
#include "vmm/base/text.h"

#define MAGIC "vmm-snap"
#define MAGIC_BYTES 8
#define HEADER_BYTES 16 /* magic, u32 version, u32 CRC-32 of the rest */
#define LAYER_BYTES 16
#define MAX_SEALED_BYTES (MAX_MEMORY + (1 + MAX_ATTACHMENTS) * MAX_DISK)

enum {
	MANIFEST_ID = 1,
	MANIFEST_TREE = 2,
	MANIFEST_IMAGE_ID = 3,
	MANIFEST_CREATED = 4,
	MANIFEST_GENERATION = 5,
	MANIFEST_SEALED_BYTES = 6,
	MANIFEST_CPUS = 7,
	MANIFEST_NAME = 8,
	MANIFEST_IMAGE = 9,
	MANIFEST_ARCH = 10,
	MANIFEST_BOOT_ID = 11,
	MANIFEST_DURABLE = 12,
	MANIFEST_IMPORTED = 13,
	MANIFEST_ANCESTORS = 14,
	MANIFEST_BOOT_FILES = 15,
	MANIFEST_MACHINE = 16,
	MANIFEST_LAYERS = 17,
	MANIFEST_MEMORY_MAP = 18,
	MANIFEST_DISK_MAP = 19,
	MANIFEST_PAGES_READ = 20,
	MANIFEST_PAGES_WRITTEN = 21,
	MANIFEST_PAGES_LEARNED = 22,
	MANIFEST_CONFIG = 23,
	MANIFEST_ATTACHMENTS = 24,
	MANIFEST_ATTACHED_MAP = 25,
	MANIFEST_GROWTH_IS_OWED = 26,
};

static const uint16_t map_tags[SPACE_COUNT] = {MANIFEST_MEMORY_MAP, MANIFEST_DISK_MAP,
					       MANIFEST_ATTACHED_MAP};

void manifest_free(struct manifest *manifest)
{
	buf_free(&manifest->ancestors);
	buf_free(&manifest->boot_files);
	buf_free(&manifest->config);
	buf_free(&manifest->attachments);
	buf_free(&manifest->machine);
	content_free(&manifest->content);
	working_set_free(&manifest->working_set);
}

static void append_le64(struct buf *out, uint64_t value)
{
	uint8_t bytes[8];

	store_le64(bytes, value);
	buf_append(out, bytes, sizeof(bytes));
}

static void put_buf(struct buf *out, uint16_t tag, const struct buf *value)
{
	out->failed |= value->failed;
	put_bytes(out, tag, value->data, value->len);
}

static void encode_content(const struct content *content, struct buf *out)
{
	size_t begun = put_begin(out, MANIFEST_LAYERS);

	for (size_t i = 0; i < content->layer_count; i++) {
		append_le64(out, content->layer[i].id);
		append_le64(out, content->layer[i].pages);
	}
	put_end(out, begun);
	for (int space = 0; space < SPACE_COUNT; space++) {
		if (space == SPACE_ATTACHED && !content->map[space].pages)
			continue;
		begun = put_begin(out, map_tags[space]);
		extents_encode(&content->map[space], out);
		put_end(out, begun);
	}
}

void manifest_encode_unsummed(const struct manifest *manifest, struct buf *out)
{
	uint8_t header[HEADER_BYTES] = MAGIC;

	store_le32(header + MAGIC_BYTES, manifest->attachments.len ? MANIFEST_VERSION : 1);
	buf_append(out, header, sizeof(header));

	size_t body = out->len;

	put_u64(out, MANIFEST_ID, manifest->id);
	put_u64(out, MANIFEST_TREE, manifest->tree);
	put_u64(out, MANIFEST_IMAGE_ID, manifest->image_id);
	put_u64(out, MANIFEST_CREATED, manifest->created_ns);
	put_u64(out, MANIFEST_GENERATION, manifest->generation);
	put_u64(out, MANIFEST_SEALED_BYTES, manifest->sealed_bytes);
	put_u64(out, MANIFEST_CPUS, manifest->cpus);
	put_str(out, MANIFEST_NAME, manifest->name);
	put_str(out, MANIFEST_IMAGE, manifest->image);
	put_str(out, MANIFEST_ARCH, manifest->arch);
	put_str(out, MANIFEST_BOOT_ID, manifest->boot_id);
	put_u64(out, MANIFEST_DURABLE, manifest->durable);
	put_u64(out, MANIFEST_IMPORTED, manifest->imported);
	put_buf(out, MANIFEST_ANCESTORS, &manifest->ancestors);
	put_buf(out, MANIFEST_BOOT_FILES, &manifest->boot_files);
	put_buf(out, MANIFEST_MACHINE, &manifest->machine);
	encode_content(&manifest->content, out);
	put_buf(out, MANIFEST_PAGES_READ, &manifest->working_set.read);
	put_buf(out, MANIFEST_PAGES_WRITTEN, &manifest->working_set.written);
	put_buf(out, MANIFEST_PAGES_LEARNED, &manifest->working_set.learned);
	put_buf(out, MANIFEST_CONFIG, &manifest->config);
	if (manifest->attachments.len || manifest->attachments.failed)
		put_buf(out, MANIFEST_ATTACHMENTS, &manifest->attachments);
	if (manifest->growth_is_owed)
		put_u64(out, MANIFEST_GROWTH_IS_OWED, 1);
	out->failed |= out->len - body > MANIFEST_MAX_BYTES - HEADER_BYTES;
}

void manifest_encode(const struct manifest *manifest, struct buf *out)
{
	size_t body = out->len + HEADER_BYTES;

	manifest_encode_unsummed(manifest, out);
	if (!out->failed)
		store_le32(out->data + body - 4,
			   (uint32_t)crc32_z(0, out->data + body, out->len - body));
}

static void get_buf(struct fields *in, uint16_t tag, struct buf *to)
{
	struct slice value = get_bytes(in, tag);

	buf_append(to, value.data, value.len);
	in->bad |= to->failed;
}

static bool decode_content(struct content *content, struct fields *in, bool has_attachments)
{
	int spaces = has_attachments ? SPACE_COUNT : SPACE_WRITABLE_COUNT;
	struct slice layers = get_bytes(in, MANIFEST_LAYERS);

	if (layers.len % LAYER_BYTES || layers.len / LAYER_BYTES > CONTENT_MAX_LAYERS)
		return false;
	for (size_t at = 0; at < layers.len; at += LAYER_BYTES) {
		struct layer layer = {load_le64(layers.data + at), load_le64(layers.data + at + 8)};

		if (!layer.id || layer.pages > UINT32_MAX)
			return false;
		content->layer[content->layer_count++] = layer;
	}
	for (int space = 0; space < spaces; space++)
		if (extents_decode(&content->map[space], get_bytes(in, map_tags[space])))
			return false;
	return content_is_sound(content);
}

static void get_page_list(struct fields *in, uint16_t tag, const struct manifest *manifest,
			  struct buf *to)
{
	if (has_field(in, tag))
		get_buf(in, tag, to);
	in->bad |= !page_list_is_sound(buf_slice(to), manifest->content.map[SPACE_MEMORY].pages);
}

static bool decode_body(struct manifest *manifest, struct slice body, uint32_t version)
{
	struct fields in = fields_of(body);
	struct err ignored;

	manifest->id = get_u64(&in, MANIFEST_ID);
	manifest->tree = get_u64(&in, MANIFEST_TREE);
	manifest->image_id = get_u64(&in, MANIFEST_IMAGE_ID);
	manifest->created_ns = get_u64(&in, MANIFEST_CREATED);
	manifest->generation = get_u64_max(&in, MANIFEST_GENERATION, INT64_MAX);
	manifest->sealed_bytes = get_u64_max(&in, MANIFEST_SEALED_BYTES, MAX_SEALED_BYTES);
	manifest->cpus = get_u64(&in, MANIFEST_CPUS);
	get_str_into(&in, MANIFEST_NAME, manifest->name, sizeof(manifest->name));
	get_str_into(&in, MANIFEST_IMAGE, manifest->image, sizeof(manifest->image));
	get_str_into(&in, MANIFEST_ARCH, manifest->arch, sizeof(manifest->arch));
	get_str_into(&in, MANIFEST_BOOT_ID, manifest->boot_id, sizeof(manifest->boot_id));
	manifest->durable = get_u64_max(&in, MANIFEST_DURABLE, 1);
	manifest->imported = get_u64_max(&in, MANIFEST_IMPORTED, 1);
	manifest->growth_is_owed = get_u64_or(&in, MANIFEST_GROWTH_IS_OWED, 0);
	get_buf(&in, MANIFEST_ANCESTORS, &manifest->ancestors);
	get_buf(&in, MANIFEST_BOOT_FILES, &manifest->boot_files);
	get_buf(&in, MANIFEST_MACHINE, &manifest->machine);
	if (version > 1 && has_field(&in, MANIFEST_ATTACHMENTS))
		get_buf(&in, MANIFEST_ATTACHMENTS, &manifest->attachments);
	in.bad |= !decode_content(&manifest->content, &in, manifest->attachments.len);
	in.bad |= !attachments_are_sound(buf_slice(&manifest->attachments),
					 manifest->content.map[SPACE_ATTACHED].pages);
	get_page_list(&in, MANIFEST_PAGES_READ, manifest, &manifest->working_set.read);
	get_page_list(&in, MANIFEST_PAGES_WRITTEN, manifest, &manifest->working_set.written);
	get_page_list(&in, MANIFEST_PAGES_LEARNED, manifest, &manifest->working_set.learned);
	if (has_field(&in, MANIFEST_CONFIG))
		get_buf(&in, MANIFEST_CONFIG, &manifest->config);
	in.bad |= image_config_check(buf_slice(&manifest->config), &ignored) < 0;
	if (in.bad || !manifest->id || manifest->ancestors.len % 8 ||
	    manifest->ancestors.len / 8 > MANIFEST_MAX_ANCESTORS)
		return false;
	if (!manifest->cpus)
		return !manifest->machine.len && !manifest->attachments.len &&
		       !manifest_bytes(manifest, SPACE_MEMORY);
	return !check_shape(manifest->cpus, manifest_bytes(manifest, SPACE_MEMORY),
			    manifest_bytes(manifest, SPACE_DISK), &ignored);
}

static int decode(struct manifest *manifest, struct slice bytes, bool is_summed, struct err *err)
{
	*manifest = (struct manifest){0};
	if (bytes.len < HEADER_BYTES || memcmp(bytes.data, MAGIC, MAGIC_BYTES) != 0)
		return err_set(err, EBADMSG, "its manifest is damaged: it has no header");

	uint32_t version = load_le32(bytes.data + MAGIC_BYTES);
	struct slice body = {bytes.data + HEADER_BYTES, bytes.len - HEADER_BYTES};

	if (version > MANIFEST_VERSION)
		return err_set(err, EPROTONOSUPPORT,
			       "its format is version %" PRIu32 ", newer than this vmm's %d "
			       "(upgrade vmm)",
			       version, MANIFEST_VERSION);
	if (!version || (is_summed && load_le32(bytes.data + HEADER_BYTES - 4) !=
					      crc32_z(0, body.data, body.len)))
		return err_set(err, EBADMSG, "its manifest is damaged: the checksum is wrong");
	if (!decode_body(manifest, body, version)) {
		manifest_free(manifest);
		return err_set(err, EBADMSG, "its manifest is damaged: a field is out of range");
	}
	return 0;
}

int manifest_decode(struct manifest *manifest, struct slice bytes, struct err *err)
{
	return decode(manifest, bytes, true, err);
}

int manifest_decode_unsummed(struct manifest *manifest, struct slice bytes, struct err *err)
{
	return decode(manifest, bytes, false, err);
}

static bool peek(struct slice bytes, uint16_t tag, struct slice *value)
{
	return bytes.len >= HEADER_BYTES &&
	       field_next_tagged(
		       &(struct slice){bytes.data + HEADER_BYTES, bytes.len - HEADER_BYTES}, tag,
		       value);
}

struct slice manifest_peek_config(struct slice bytes)
{
	struct slice config;

	return peek(bytes, MANIFEST_CONFIG, &config) ? config : slice_of_str("");
}

bool manifest_has_layers_of(struct slice bytes, const struct content *content)
{
	struct slice layers = {0};

	if (!peek(bytes, MANIFEST_LAYERS, &layers) ||
	    layers.len != content->layer_count * LAYER_BYTES)
		return false;
	for (size_t i = 0; i < content->layer_count; i++)
		if (load_le64(layers.data + i * LAYER_BYTES) != content->layer[i].id)
			return false;
	return true;
}

bool manifests_are_copies(const struct manifest *a, const struct manifest *b)
{
	return a->created_ns == b->created_ns && a->tree == b->tree &&
	       manifest_bytes(a, SPACE_DISK) == manifest_bytes(b, SPACE_DISK) &&
	       slices_equal(buf_slice(&a->machine), buf_slice(&b->machine)) &&
	       slices_equal(buf_slice(&a->config), buf_slice(&b->config));
}

uint64_t new_id(void)
{
	uint64_t id = 0;

	while (!id)
		random_bytes(&id, sizeof(id));
	return id;
}

void manifest_begin_child(struct manifest *child, const struct manifest *parent)
{
	*child = (struct manifest){
		.id = new_id(),
		.tree = parent->tree,
		.image_id = parent->image_id,
		.created_ns = clock_ns(CLOCK_REALTIME),
		.generation = parent->generation,
		.cpus = parent->cpus,
		.growth_is_owed = parent->growth_is_owed,
	};
	text_copy(child->image, sizeof(child->image), parent->image);
	text_copy(child->arch, sizeof(child->arch), parent->arch);
	buf_append(&child->ancestors, parent->ancestors.data, parent->ancestors.len);
	buf_append(&child->config, parent->config.data, parent->config.len);
	buf_append(&child->attachments, parent->attachments.data, parent->attachments.len);
	working_set_inherit(&child->working_set, &parent->working_set);
	if (parent->name[0])
		append_le64(&child->ancestors, parent->id);
	if (child->ancestors.len / 8 > MANIFEST_MAX_ANCESTORS)
		buf_consume(&child->ancestors, 8);
}

int check_shape(uint64_t cpus, uint64_t memory, uint64_t disk, struct err *err)
{
	if (cpus < 1 || cpus > MAX_CPUS)
		return err_set(err, EINVAL, "--cpus must be from 1 to %d", MAX_CPUS);
	if (memory < MIN_MEMORY || memory > MAX_MEMORY || memory % MIB)
		return err_set(err, EINVAL, "--mem must be a whole number of MiB from 64M to 64G");
	if (disk > MAX_DISK || disk % PAGE_BYTES)
		return err_set(err, EINVAL, "--disk must be a multiple of 4K, and at most 1T");
	return 0;
}
