/* What the whole server shares. It is set before the first request, and only read afterwards. */
#pragma once

#include "tools/serve/exchange.h"
#include "vmm/client/install.h"
#include "vmm/client/sandbox.h"

/* The server's own files, in the store. */
#define SERVE_FOLDER "serve"

/* Words of the command line, followed by NULL. */
struct texts {
	size_t count;
	const char **text;
};

struct server {
	/* It has no keeper_main: a process with threads cannot fork one. See program.h. */
	struct client client;
	struct file_path program; /* vmm */
	const char *url;          /* as clients reach it, with no final slash */
	const char *domain;       /* guests' ports are at PORT-ID.DOMAIN; it may end in :PORT */

	uint64_t max_running, min_free_memory, min_free_disk;
	/* For a sandbox from an image; 0 for vmm's own default. */
	uint64_t cpus, memory, disk;
	uint64_t max_cpus, max_memory, max_disk;
	struct texts templates; /* ALIAS=FROM */
	/* Options of `vmm create` for every sandbox, as --name=value: its limits and its jail. */
	struct texts limits, waivers;

	/* Template builds. */
	struct texts registries;
	uint64_t max_builds, build_seconds, max_upload;

	/* The network: what a sandbox has unless it asks, and the most that it may ask for. */
	struct texts allow, ceiling, deny, ca_files;
	const char *dns;

	/* The fleet; see fleet/fleet.h. `bucket` is NULL for a server on its own. */
	const char *bucket, *bucket_key, *advertised_url;
	uint64_t lease_seconds, evict_below;
};

/* Counts a request, once its status is known. */
void server_note_answer(unsigned status, uint64_t elapsed_ns);
