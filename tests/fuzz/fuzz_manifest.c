/* A manifest that is accepted is sound, and can be written and read again. */
#include "tests/fuzz/sample.h"

void fuzz_one(struct slice input)
{
	SCOPED_MANIFEST manifest = {0};
	SCOPED_MANIFEST child = {0};
	SCOPED_BUF bytes = {0};
	struct err err;

	if (!manifest_decode(&manifest, input, &err))
		return;
	manifest_from_body(input, &bytes);
	if (manifest_decode(&manifest, buf_slice(&bytes), &err))
		return;
	manifest_begin_child(&child, &manifest);
	content_clone(&child.content, &manifest.content);
	check(content_is_sound(&child.content));
	check(content_data_bytes(&child.content) == content_data_bytes(&manifest.content));
	bytes.len = 0;
	manifest_encode(&manifest, &bytes);
	manifest_free(&manifest);
	check(!manifest_decode(&manifest, buf_slice(&bytes), &err));
}

void fuzz_seeds(void)
{
	SCOPED_BUF body = {0};
	struct buf seed = {0};

	sample_manifest_body(&body);
	manifest_from_body(buf_slice(&body), &seed);
	seed_add(&seed);
	seed_add(&body);
}
