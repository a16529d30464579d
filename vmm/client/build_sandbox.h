/* The sandbox that a build's steps run in. It is started only when a step is not in the cache. */
#pragma once

#include "snapshot/build_cache.h"
#include "vmm/client/template.h"

struct build_sandbox {
	struct client *client;
	const struct sandbox_options *options;
	struct template base;
	uint64_t snapshot; /* the latest step's; 0 before the first */
	struct sandbox sandbox;
	bool is_running;
};

/* Call build_sandbox_free afterwards in every case. */
MUST_CHECK int build_sandbox_init(struct build_sandbox *builder, struct client *client,
				  const struct sandbox_options *options, struct err *err);
void build_sandbox_free(struct build_sandbox *builder);

/* Has it running in the state that the latest step left. */
MUST_CHECK int build_sandbox_ensure(struct build_sandbox *builder, struct err *err);
/* Takes a cached snapshot as the latest step's. */
void build_sandbox_skip_to(struct build_sandbox *builder, uint64_t snapshot);
/* Ends a step: kills what it left running, and caches a snapshot. */
MUST_CHECK int build_sandbox_commit(struct build_sandbox *builder, struct build_cache *cache,
				    const struct build_key *key, struct err *err);

/* Makes the final disk an image, which as yet only the cache refers to. */
MUST_CHECK int build_sandbox_make_image(struct build_sandbox *builder, const char *name,
					struct slice config, struct build_cache *cache,
					const struct build_key *key, struct err *err);
