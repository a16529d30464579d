/* Other programs, measured as vmm is. docs/benchmark.md has the set-up of each. */
#pragma once

#include "tools/bench/bench.h"

/* Names in a peer's folder, which is also its current one. */
#define PEER_DISK "disk"
#define PEER_MEMORY "memory"
#define PEER_STATE "state"
#define PEER_TAP "tap0"

#define PEER_SILENCE_MS 120000

struct peer {
	struct bench *bench;
	const struct peer_vmm *vmm; /* NULL for bubblewrap */
	const char *name;
	struct file_path program, folder;
	int dir, log;
	int user_namespace, net_namespace; /* -1: it stays in ours */
	bool is_staged;
	pid_t pid;

	struct guest_files files;
	uint64_t memory, cpus;
	int control;       /* QMP, or Firecracker's API */
	struct buf unread; /* from `control` */
	int watch;         /* inotify, on the folder */
	int woken;         /* the wake-up's connection, which takes one more request */
	unsigned lost_runs;
};

struct peer_vmm {
	const char *name;
	const char *(*program)(void);
	/* A restored guest may act on the reset of vsock only after it has taken our connection. */
	bool resets_late;
	/* Off the clock. May return -ESKIPPED. */
	int (*prepare)(struct peer *peer, struct err *err);
	int (*boot)(struct peer *peer, const char *cmdline, struct err *err);
	int (*snapshot)(struct peer *peer, struct err *err);
	/* Starts a process, and returns when that could be asked to restore. */
	int (*start)(struct peer *peer, struct err *err);
	int (*restore)(struct peer *peer, struct err *err);
	/* Connects to the agent. The context is the peer. */
	int (*dial)(void *context, struct err *err);
	/* After a process has ended. May be NULL. */
	void (*clean_up)(struct peer *peer);
	void (*describe)(const struct peer *peer, struct result *result);
};

struct peer_platform {
	const char *qemu, *qemu_machine;
	const char *qemu_firmware; /* NULL if it needs none */
	bool qemu_has_console;     /* one that the lean kernel has a driver for */
	const char *cmdline;
};

/* platform.c */
const struct peer_platform *peer_platform(void);

/* peer_process.c. Call peer_close after peer_open, even if that failed. */
MUST_CHECK int peer_open(struct peer *peer, struct bench *bench, const char *name,
			 const char *program, struct err *err);
/* Returns `rc`. A failure's message gains the end of what the peer printed. */
MUST_CHECK int peer_close(struct peer *peer, int rc, struct err *err);
/* Gives later processes a network namespace with nothing in it but PEER_TAP. */
MUST_CHECK int peer_make_tap(struct peer *peer, struct err *err);
/* `arguments` follow the program's name. `inherited` keeps its number, unless it is -1. */
MUST_CHECK int peer_launch(struct peer *peer, const char *const *arguments, int inherited,
			   struct err *err);
/* Fails unless the process ends with status 0. */
MUST_CHECK int peer_wait(struct peer *peer, struct err *err);
void peer_stop(struct peer *peer);
/* Runs a shell script in the folder, with `argument` as $1. */
MUST_CHECK int peer_shell(struct peer *peer, const char *script, const char *argument,
			  struct err *err);
/* The same, with the path of the image, a raw disk, as $1. */
MUST_CHECK int peer_use_image(struct peer *peer, const char *script, struct err *err);
/* Waits for more of `control`, and appends it to `unread`. */
MUST_CHECK int peer_read_control(struct peer *peer, struct err *err);
void peer_note_version(struct peer *peer, struct result *result);

/* peer_http.c. `request` is a method and a path, and each header ends with CRLF. */
MUST_CHECK int peer_call(struct peer *peer, const char *request, const char *headers,
			 struct slice body, struct buf *reply, struct err *err);

/* peer.c */
MUST_CHECK int peer_measure_start(struct bench *bench, const struct peer_vmm *vmm, struct err *err);
MUST_CHECK int peer_measure_io(struct bench *bench, const struct peer_vmm *vmm, struct err *err);

/* The scenarios. */
MUST_CHECK int qemu_measure(struct bench *bench, struct err *err);
MUST_CHECK int qemu_measure_io(struct bench *bench, struct err *err);
MUST_CHECK int firecracker_measure(struct bench *bench, struct err *err);
MUST_CHECK int firecracker_measure_io(struct bench *bench, struct err *err);
MUST_CHECK int bubblewrap_measure(struct bench *bench, struct err *err);

/* qemu.c: returns a descriptor of the image, which must be one plain file. */
MUST_CHECK int open_raw_image(struct bench *bench, struct err *err);
