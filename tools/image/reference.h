/* Names of images in registries, read as Docker reads them: [HOST[:PORT]/]PATH[:TAG][@DIGEST]. */
#pragma once

#include "vmm/base/err.h"

#define REFERENCE_PART_BYTES 256
/* Where the names that have no host are. */
#define DOCKER_HUB "registry-1.docker.io"

struct reference {
	char registry[REFERENCE_PART_BYTES]; /* HOST[:PORT], in lower case */
	char repository[REFERENCE_PART_BYTES];
	char version[REFERENCE_PART_BYTES]; /* the digest if there is one, or else the tag */
	bool has_digest;
};

MUST_CHECK int reference_parse(const char *text, struct reference *reference, struct err *err);

/* Whether `key`, a host or a URL as Docker's config.json has them, stands for `registry`. */
bool registry_has_key(const char *registry, const char *key);
