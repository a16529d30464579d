#include "vmm/base/fields.h"

#include "vmm/base/text.h"

size_t put_begin(struct buf *out, uint16_t tag)
{
	uint8_t header[FIELD_HEADER_BYTES] = {0};

	store_le16(header, tag);
	buf_append(out, header, sizeof(header));
	return out->len;
}

void put_end(struct buf *out, size_t begun)
{
	if (out->len - begun > UINT32_MAX)
		out->failed = true;
	if (!out->failed)
		store_le32(out->data + begun - 4, (uint32_t)(out->len - begun));
}

void put_bytes(struct buf *out, uint16_t tag, const void *data, size_t len)
{
	size_t begun = put_begin(out, tag);

	buf_append(out, data, len);
	put_end(out, begun);
}

void put_u64(struct buf *out, uint16_t tag, uint64_t value)
{
	uint8_t field[FIELD_HEADER_BYTES + 8];

	store_le16(field, tag);
	store_le32(field + 2, 8);
	store_le64(field + FIELD_HEADER_BYTES, value);
	buf_append(out, field, sizeof(field));
}

void put_str(struct buf *out, uint16_t tag, const char *text)
{
	if (text)
		put_bytes(out, tag, text, strlen(text) + 1);
}

bool field_next(struct slice *rest, struct field *field)
{
	if (rest->len < FIELD_HEADER_BYTES)
		return false;

	size_t len = load_le32(rest->data + 2);

	if (len > rest->len - FIELD_HEADER_BYTES)
		return false;
	field->tag = load_le16(rest->data);
	field->value = (struct slice){rest->data + FIELD_HEADER_BYTES, len};
	rest->data += FIELD_HEADER_BYTES + len;
	rest->len -= FIELD_HEADER_BYTES + len;
	return true;
}

bool field_next_tagged(struct slice *rest, uint16_t tag, struct slice *value)
{
	struct slice ahead = *rest; /* a copy stays in registers */
	struct field field;
	bool found = false;

	while (!found && field_next(&ahead, &field))
		found = field.tag == tag;
	if (found)
		*value = field.value;
	*rest = ahead;
	return found;
}

struct fields fields_of(struct slice record)
{
	struct slice rest = record;
	struct field field;

	while (field_next(&rest, &field))
		continue;
	return rest.len ? (struct fields){.bad = true} : (struct fields){.all = record};
}

static bool find(const struct fields *in, uint16_t tag, struct slice *value)
{
	struct slice rest = in->all;

	return field_next_tagged(&rest, tag, value);
}

bool has_field(const struct fields *in, uint16_t tag)
{
	struct slice value;

	return find(in, tag, &value);
}

struct slice get_bytes(struct fields *in, uint16_t tag)
{
	struct slice value = slice_of_str("");

	in->bad |= !find(in, tag, &value);
	return value;
}

void get_exact(struct fields *in, uint16_t tag, void *to, size_t len)
{
	struct slice value = get_bytes(in, tag);

	in->bad |= value.len != len;
	if (value.len == len)
		memcpy(to, value.data, len);
	else
		memset(to, 0, len);
}

uint64_t get_u64(struct fields *in, uint16_t tag)
{
	struct slice value;

	if (find(in, tag, &value) && value.len == sizeof(uint64_t))
		return load_le64(value.data);
	in->bad = true;
	return 0;
}

uint64_t get_u64_or(struct fields *in, uint16_t tag, uint64_t fallback)
{
	return has_field(in, tag) ? get_u64(in, tag) : fallback;
}

uint64_t get_u64_max(struct fields *in, uint16_t tag, uint64_t max)
{
	uint64_t value = get_u64(in, tag);

	in->bad |= value > max;
	return value > max ? 0 : value;
}

const char *value_str(struct slice value)
{
	if (!value.len || memchr(value.data, '\0', value.len) != value.data + value.len - 1)
		return NULL;
	return (const char *)value.data;
}

const char *get_str(struct fields *in, uint16_t tag)
{
	const char *text = value_str(get_bytes(in, tag));

	in->bad |= !text;
	return text ? text : "";
}

const char *get_str_or(struct fields *in, uint16_t tag, const char *fallback)
{
	return has_field(in, tag) ? get_str(in, tag) : fallback;
}

void get_str_into(struct fields *in, uint16_t tag, char *to, size_t capacity)
{
	in->bad |= text_copy(to, capacity, get_str_or(in, tag, "")) != 0;
}
