/* Mutates an input field by field, at any depth. Byte mutation alone would break every length. */
#include "tests/fuzz/fuzz.h"

#define MAX_GROWTH 64
#define MAX_DEPTH 6

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t max_size);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed);
size_t LLVMFuzzerCustomCrossOver(const uint8_t *first, size_t first_size, const uint8_t *second,
				 size_t second_size, uint8_t *out, size_t max_size, unsigned seed);

static unsigned below(unsigned *seed, size_t limit)
{
	return (unsigned)rand_r(seed) % limit;
}

/* 0 unless all of it is a record. */
static size_t count_fields(struct slice rest)
{
	size_t count = 0;

	for (struct field field; field_next(&rest, &field);)
		count++;
	return rest.len ? 0 : count;
}

/* Moves some leading fields, maybe none, from `rest` to `out` if there is one. */
static void move_some_fields(struct slice *rest, struct buf *out, unsigned *seed)
{
	size_t count = count_fields(*rest);
	struct field field;

	for (size_t left = count ? below(seed, count) : 0; left && field_next(rest, &field); left--)
		if (out)
			put_bytes(out, field.tag, field.value.data, field.value.len);
}

static void mutate_bytes(struct slice bytes, struct buf *out, unsigned *seed)
{
	/* Integers must keep their size to get past the reader, and strings their NUL. */
	size_t room = bytes.len && below(seed, 2) ? bytes.len : bytes.len + MAX_GROWTH;
	bool is_string = bytes.len != 8 && value_str(bytes) && below(seed, 8);
	uint8_t *at = buf_reserve(out, room + 1);

	if (bytes.len)
		memcpy(at, bytes.data, bytes.len);
	out->len += LLVMFuzzerMutate(at, bytes.len - is_string, room);
	buf_append(out, "", is_string);
}

static void mutate(struct slice record, struct buf *out, unsigned *seed, unsigned depth)
{
	struct slice others = record;
	struct field field, other;

	if (!count_fields(record) || depth == MAX_DEPTH || !below(seed, 32)) {
		mutate_bytes(record, out, seed);
		return;
	}
	move_some_fields(&record, out, seed);
	move_some_fields(&others, NULL, seed);
	check(field_next(&record, &field) && field_next(&others, &other));

	unsigned choice = below(seed, 10);

	if (choice == 0) {
		put_bytes(out, other.tag, other.value.data, other.value.len);
		put_bytes(out, field.tag, field.value.data, field.value.len);
	} else if (choice == 1) {
		uint16_t tag = below(seed, 2) ? other.tag + below(seed, 9) - 4 : below(seed, 0x110);

		put_bytes(out, tag, field.value.data, field.value.len);
	} else if (choice > 2) { /* 2 drops the field */
		size_t begun = put_begin(out, field.tag);

		mutate(field.value, out, seed, depth + 1);
		put_end(out, begun);
	}
	buf_append(out, record.data, record.len);
}

static size_t deliver(const struct buf *result, uint8_t *to, size_t max_size)
{
	size_t size = min_u64(result->len, max_size);

	if (size)
		memcpy(to, result->data, size);
	return size;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed)
{
	SCOPED_BUF result = {0};

	mutate((struct slice){data, size}, &result, &seed, 0);
	return deliver(&result, data, max_size);
}

size_t LLVMFuzzerCustomCrossOver(const uint8_t *first, size_t first_size, const uint8_t *second,
				 size_t second_size, uint8_t *out, size_t max_size, unsigned seed)
{
	struct slice head = {first, first_size}, tail = {second, second_size};
	SCOPED_BUF result = {0};

	move_some_fields(&head, &result, &seed);
	move_some_fields(&tail, NULL, &seed);
	buf_append(&result, tail.data, tail.len);
	return deliver(&result, out, max_size);
}
