/* Any answer to a listing can be read, and no key in it puts a stray character in a URL. */
#include "tests/fuzz/fuzz.h"
#include "tools/remote/s3_xml.h"

static void check_key(const char *stored)
{
	static const struct s3_place place = {.prefix = "p/", .base = "http://h/b"};
	char key[S3_KEY_BYTES + 1];
	SCOPED_BUF url = {0};

	if (!s3_key_of(&place, stored, key))
		return;
	s3_object_url(&place, key, &url);

	const char *text = (const char *)url.data;

	check(!strncmp(text, "http://h/b/p/", strlen("http://h/b/p/")) &&
	      !strpbrk(text, "?# \r\n"));
}

void fuzz_one(struct slice input)
{
	static struct s3_page page;
	struct s3_entry entry;
	struct field field;
	SCOPED_BUF joined = {0};
	char code[8];

	while (field_next(&input, &field))
		buf_append(&joined, field.value.data, field.value.len);

	/* Of the exact size, so that a read past its end is seen. */
	uint8_t *xml = joined.len ? malloc(joined.len) : NULL;

	if (xml)
		memcpy(xml, joined.data, joined.len);
	s3_xml_text((struct slice){xml, joined.len}, "Code", code, sizeof(code));
	check(strlen(code) < sizeof(code));
	if (!s3_page_open(&page, (struct slice){xml, joined.len}))
		while (s3_page_next(&page, &entry) > 0)
			check_key(entry.key);
	free(xml);
}

void fuzz_seeds(void)
{
	static const char *const parts[] = {
		"<?xml version=\"1.0\"?><ListBucketResult "
		"xmlns=\"x\"><KeyCount>2</KeyCount><Prefix/>",
		"<IsTruncated>true</IsTruncated><NextContinuationToken>a=</NextContinuationToken>",
		"<Contents><Key>p/images/a!../b</Key><Size>1</Size><ETag>&quot;e&#34;</ETag>"
		"<LastModified>2026-01-02T03:04:05.000Z</LastModified></Contents>",
		"<Contents><Key>p/&#x1F600;&amp;!</Key><Size>0</Size></Contents>",
		"</ListBucketResult>",
		"<Error><Code>Slow</Code></Error>",
	};
	struct buf seed = {0};

	for (size_t i = 0; i < ARRAY_LEN(parts); i++)
		put_bytes(&seed, 1, parts[i], strlen(parts[i]));
	seed_add(&seed);
}
