/* From E2B's network settings to vmm's, within what the operator allows. */
#pragma once

#include "tools/serve/program.h"

/* Checks the operator's rules. */
MUST_CHECK int egress_init(struct server *server, struct err *err);
/* Checks the members `network` and `allow_internet_access`, and adds `headers`. */
MUST_CHECK int egress_check(struct exchange *exchange, json_t *request);

/* The options of `vmm create` for those members, and the variables that they refer to. */
MUST_CHECK int egress_words(const struct server *server, json_t *record, struct word_list *options,
			    struct word_list *env, struct err *err);
/* The variables alone, which a resume and a fork need again. */
void egress_secrets(json_t *record, struct word_list *env);
/* The options of `vmm image build`, whose steps have the default policy and the ceiling. */
void egress_build_words(const struct server *server, struct word_list *options);
/* The settings that egress_words would lead to, as vmm stores them. */
MUST_CHECK int egress_settings(const struct server *server, json_t *record, struct buf *settings,
			       struct err *err);
