/* From the steps of an E2B template to the options of `vmm image build`. */
#pragma once

#include "tools/serve/program.h"

/* Checks the members `steps`, `startCmd` and `readyCmd` of a request to build. */
MUST_CHECK int recipe_check(struct exchange *exchange, json_t *request);
/* The upload that a checked step needs, or NULL. */
const char *recipe_upload(json_t *step);

struct recipe {
	json_t *request;
	struct slice base_config;
	const char *folder; /* a host path that has each upload, named by its hash */
};

/* Each step's title starts with "[NUMBER/COUNT]". */
MUST_CHECK int recipe_words(const struct recipe *recipe, struct word_list *options,
			    struct err *err);
