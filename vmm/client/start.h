/* Starting sandboxes: from an image, from a snapshot, or from a pause. */
#pragma once

#include "vmm/client/sandbox.h"

#define DEFAULT_CPUS 1
#define DEFAULT_MEMORY (512 * MIB)
#define DEFAULT_DISK (8 * GIB)

/* Makes a launch's first request from its image's configuration. It must outlast the start. */
typedef int first_request_fn(void *context, struct slice config, struct slice *request,
			     struct err *err);

/* Zero gives the default of each. */
struct sandbox_options {
	const char *from; /* an image or a snapshot */
	const char *name, *kernel;
	uint64_t cpus, memory, disk;
	enum cpu_baseline cpu_baseline; /* for an image */
	bool insists_on_baseline;       /* it is no mere default, so a snapshot is refused */
	uint64_t ttl_ms, idle_pause_ms;
	bool ends_with_client;
	bool is_internal; /* a copy that is only looked at */
	struct policy policy;
	struct slice network;      /* settings, such as net_options_read makes */
	bool is_cold;              /* without the process that the image leaves running */
	struct slice attachments;  /* such as attach_parse makes */
	const char *const *copies; /* HOST:GUEST; ends with NULL, or is NULL */
	const char *copy_user;     /* who owns them */
	first_request_fn *first_request;
	void *context; /* for that */
};

/* Returns once commands can run. The first use of an image with a given machine boots it. */
MUST_CHECK int sandbox_start(struct client *client, const struct sandbox_options *options,
			     struct sandbox *sandbox, struct err *err);
/* Takes the folder's lock. */
MUST_CHECK int sandbox_resume(struct sandbox *sandbox, int folder_lock, struct err *err);

/* A launch with a fresh id, and nothing else chosen yet. */
struct launch launch_new(struct client *client);
/* One for a pool. *source is the snapshot's id, or 0 for an image that has yet to be booted. */
MUST_CHECK int launch_for_pool(struct client *client, const struct sandbox_options *options,
			       struct launch *launch, uint64_t *source, struct err *err);
/* The two halves of a start, so that several can overlap.  */
MUST_CHECK int launch_begin(struct client *client, struct launch *launch, struct sandbox *sandbox,
			    struct err *err);
MUST_CHECK int launch_finish(struct sandbox *sandbox, struct err *err);
