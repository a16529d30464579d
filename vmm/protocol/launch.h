/* What a client gives to the keeper that it forks. */
#pragma once

#include "snapshot/sandbox_dir.h"
#include "vmm/base/cpu_baseline.h"
#include "vmm/protocol/network.h"
#include "vmm/protocol/phases.h"

struct boot_files {
	const char *kernel_name, *cmdline;
	int kernel_fd;
	int initrd_fd[2]; /* -1 where there is none */
	enum cpu_baseline cpu_baseline;
};

struct published_ports {
	size_t count;
	struct published_port {
		int listener;
		struct port_pair pair;
	} port[NET_MAX_PORTS];
};

struct launch_network {
	struct buf settings, grants; /* as in vmm/net/settings.h */
	struct buf pins;             /* GATEWAY_PIN fields */
	int gateway, tap;            /* the channel to a dormant one; each may be -1 */
	struct published_ports ports;
	/*
	 * Set if it is resumed for a CONTROL_NETWORK: it lets nothing out until that has come.
	 * These are that request's grants, so that the keeper can erase the copy that it inherits.
	 */
	struct buf *awaited_change;
};

struct launch {
	struct store *store;
	/* A size of 0 means "whatever the snapshot has". */
	struct sandbox_record record;
	struct store_path source; /* a reference to a snapshot, or to an image if `boot` is set */
	int folder_lock;          /* for a paused sandbox; otherwise -1 */
	bool ends_with_client;    /* with the process that forked it */
	bool is_internal;         /* for vmm's own use: it runs no hooks, and has no audit trail */
	bool is_pooled;           /* it is internal until it is claimed; see pool.h */
	bool loads_files;         /* it takes no other work until CONTROL_LOADED */
	/* A frame to take up as if the client had sent it right after the answer; or empty. */
	struct slice first_request;
	struct launch_network *network; /* NULL unless the record's policy is networked */

	/* For the first boot of an image, whose one snapshot becomes `template`. */
	const struct boot_files *boot;
	struct store_path template;
	struct slice boot_stamps;
	struct slice attachments; /* looked up; a snapshot has its own */

	struct phases phases;
};

/*
 * The body of the forked process. It answers on `connection` with FRAME_ERROR, having left nothing
 * behind, or with FRAME_OK once commands can run. That is then a connection like any other.
 */
typedef int keeper_main_fn(struct launch *launch, int connection);
