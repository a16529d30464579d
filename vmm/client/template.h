/* A template: the snapshot of an image, just booted on one machine. Every start restores one. */
#pragma once

#include "vmm/client/install.h"
#include "vmm/client/start.h"

/*
 * Self-tests and auditing only slow a distribution's kernel down. Mounts and cgroups wait for RCU,
 * which takes two ticks unless it is expedited.
 */
#define GUEST_CMDLINE "quiet rdinit=/init cryptomgr.notests audit=0 rcupdate.rcu_expedited=1"

struct template
{
	const char *image;
	uint64_t image_id, cpus, memory, disk;
	enum cpu_baseline cpu_baseline;
	bool read_only;
	struct guest_files files;
	struct buf stamps, attachments;
	struct store_path reference; /* its name is made from all of the above */
	unsigned waived;
	struct buf config;    /* the image's */
	bool is_cold;         /* the image's start command is left out */
	struct slice network; /* settings for its boot; it has none unless the caller adds them */
};

/* Call template_free afterwards in every case. */
MUST_CHECK int template_choose(struct template *template, struct client *client,
			       const struct sandbox_options *options, struct err *err);
/* The same for an image that need not have a name yet. */
MUST_CHECK int template_choose_at(struct template *template, struct client *client,
				  const char *path, const struct sandbox_options *options,
				  struct err *err);
void template_free(struct template *template);

/* Boots the image, unless the template exists. Of several processes that ask, one does it. */
MUST_CHECK int template_ensure(const struct template *template, struct client *client,
			       struct err *err);
void template_discard(const struct template *template, struct client *client);

/* Runs a command, so that a snapshot has the C library and the exec path in its caches. */
MUST_CHECK int template_warm_up(const struct dialer *dialer, struct err *err);
