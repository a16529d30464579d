/* Finding an image. The input is its JSON documents, each of which may refer to the one before. */
#include <sys/mman.h>
#include <unistd.h>

#include "snapshot/image_config.h"
#include "tests/fuzz/fuzz.h"
#include "tools/image/arch.h"
#include "tools/image/choice.h"
#include "tools/image/oci_json.h"

#define DOCUMENT 1
#define MAX_DOCUMENTS 8

struct documents {
	size_t count;
	struct buf text[MAX_DOCUMENTS];
	struct digest digest[MAX_DOCUMENTS];
};

/* @ becomes the previous document's digest and size, and $ this host's architecture. */
static void add_document(struct documents *all, struct slice pattern)
{
	size_t at = all->count++;
	struct buf *text = &all->text[at];
	struct err err;

	buf_printf(text, " ");
	for (size_t i = 0; i < pattern.len; i++)
		if (pattern.data[i] == '@' && at > 0)
			buf_printf(text, "\"digest\":\"%s\",\"size\":%zu", all->digest[at - 1].text,
				   all->text[at - 1].len);
		else if (pattern.data[i] == '$')
			buf_printf(text, "%s", arch_of_host()->oci);
		else
			buf_append(text, &pattern.data[i], 1);
	check(!digest_of(buf_slice(text), &all->digest[at], &err));
}

static int open_document(void *context, const struct oci_descriptor *blob, struct err *err)
{
	const struct documents *all = context;

	check(blob->role != OCI_LAYER && blob->size <= OCI_MAX_JSON_BYTES);
	for (size_t i = 0; i < all->count; i++) {
		if (strcmp(all->digest[i].text, blob->digest.text) != 0)
			continue;

		int fd = memfd_create("document", MFD_CLOEXEC);
		check(!fd_pwrite_all(fd, all->text[i].data, all->text[i].len, 0));
		return fd;
	}
	return err_set(err, ENOENT, "missing");
}

static void resolve(struct documents *all, const char *tag)
{
	struct oci_blobs blobs = {open_document, all};
	struct oci_image image = {0};
	json_auto_t *index = NULL;
	struct err err;

	if (!oci_json_parse(buf_slice(&all->text[all->count - 1]), &index, &err) &&
	    !choose_image(json_object_get(index, "manifests"), tag, &err) &&
	    !oci_resolve_json(&blobs, index, &image, &err)) {
		check(!image_config_check(buf_slice(&image.config), &err));
		for (size_t i = 0; i < image.layer_count; i++)
			check(image.layers[i].size <= IMAGE_MAX_DATA_BYTES &&
			      !strpbrk(image.layers[i].digest.text, "/."));
	}
	oci_image_fini(&image);
}

void fuzz_one(struct slice input)
{
	struct documents all = {0};
	struct slice pattern;

	while (all.count < MAX_DOCUMENTS && field_next_tagged(&input, DOCUMENT, &pattern))
		add_document(&all, pattern);
	if (all.count) {
		resolve(&all, NULL);
		resolve(&all, "app");
	}
	for (size_t i = 0; i < all.count; i++)
		buf_free(&all.text[i]);
}

#define PLATFORM "\"os\":\"linux\",\"architecture\":\"$\""

void fuzz_seeds(void)
{
	static const char *const documents[] = {
		"{" PLATFORM ",\"rootfs\":{\"diff_ids\":[\"\"]},\"config\":{\"Env\":[\"A=1\"],"
		"\"WorkingDir\":\"w\",\"User\":\"1\",\"Entrypoint\":null,\"Cmd\":[\"sh\"]}}",
		"{\"config\":{@},\"layers\":[{@,\"mediaType\":\"tar\"}]}",
		"{\"manifests\":[{@,\"platform\":{\"os\":\"a\"}},{@,\"platform\":{" PLATFORM "}}]}",
		"{\"manifests\":[{@,\"annotations\":{\"io.containerd.image.name\":\"a/"
		"app:latest\"}},"
		"{@,\"RepoTags\":[\"b\"]}]}",
	};
	struct buf seed = {0};

	for (size_t i = 0; i < ARRAY_LEN(documents); i++)
		put_bytes(&seed, DOCUMENT, documents[i], strlen(documents[i]));
	seed_add(&seed);
}
