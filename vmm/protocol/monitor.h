/*
 * Keeper to monitor, on a socket pair. Both ends are one build, so this may change freely.
 * The monitor believes the keeper. The keeper checks all that the monitor says.
 */
#pragma once

#include <signal.h>

#include "vmm/base/frame.h"

/* Where the monitor finds its end. */
#define MONITOR_CHANNEL_FD 3
#define MONITOR_MAX_PAYLOAD (512 * MIB)
/* Once it has started: stops its vCPUs for good, whatever it is doing. It still takes messages. */
#define MONITOR_HALT_SIGNAL SIGUSR2

enum monitor_frame {
	/*
	 * Replies: FRAME_OK with phases, or FRAME_ERROR. The descriptors are those of a handover,
	 * and then the ones that MONITOR_FD_ fields point at. With MACHINE it only checks that this
	 * host could restore that, replies, and exits.
	 */
	MONITOR_START = 0x200,
	MONITOR_CONNECT, /* PORT, ANNOUNCE; a socket */
	MONITOR_DIALLED, /* TOKEN; a socket, or none to refuse */
	MONITOR_SPARE,   /* the file for the next checkpoint's memory, to make ready */

	/*
	 * A file for memory, or none to use the spare. After FRAME_OK (MACHINE, both CHANGES,
	 * TOP_SEALED) the guest stays stopped until one of the next two. After FRAME_ERROR it runs
	 * on.
	 */
	MONITOR_CHECKPOINT,
	MONITOR_COMMIT, /* MANIFEST; a handover's descriptors */
	MONITOR_ABORT,  /* the top, if it was sealed */
	/* MANIFEST, SAME_BYTES, UNMAP; a handover's descriptors. FRAME_ERROR means nothing was
	 * touched. */
	MONITOR_ROLLBACK,
	MONITOR_TOUCHED, /* ONLY_CHANGED; replies with PAGES, since the last start or rollback */
	/* DISK_BYTES, DISK_RATE, NET_RATE, BALLOON_PAGES, which MONITOR_START may have too. */
	MONITOR_LIMITS,
	MONITOR_USAGE, /* replies with BALLOON_PAGES, and the byte counts of disk and network */
	/* NET_HOLDS, which MONITOR_START may have too; a tap, or none to unplug. No reply. */
	MONITOR_PLUG,

	/* From the monitor, at any time. */
	MONITOR_DIAL,          /* TOKEN, PORT */
	MONITOR_DISK_ERROR,    /* ERROR_CODE */
	MONITOR_THROTTLED,     /* the disk is at its rate; at most once a second */
	MONITOR_NET_THROTTLED, /* the same for the network */
	MONITOR_NET_WANTED,    /* once: a frame waits for the tap that NET_HOLDS promised */
	MONITOR_NET_EVENT,     /* a struct net_event: an unplugged card has refused something */
	MONITOR_ENDED,         /* END, ERROR_MESSAGE; it then exits */
};

enum monitor_tag {
	MONITOR_MANIFEST = 3, /* without machine state, it boots; with no manifest, a plain VM */
	MONITOR_SAVED_HERE,
	MONITOR_CPUS,
	MONITOR_MEMORY,
	MONITOR_KERNEL_NAME,
	MONITOR_CMDLINE,
	MONITOR_HANDOVER_FDS, /* how many there are */
	MONITOR_FD_KVM,
	MONITOR_FD_CONSOLE_OUT,
	MONITOR_FD_CONSOLE_IN,
	MONITOR_FD_KERNEL,
	MONITOR_FD_INITRD,         /* repeated */
	MONITOR_FD_DISK,           /* repeated */
	MONITOR_FD_READ_ONLY_DISK, /* repeated, in order with the above */
	MONITOR_PHASES,
	MONITOR_PORT,
	MONITOR_ANNOUNCE,
	MONITOR_TOKEN,
	MONITOR_MACHINE,
	MONITOR_MEMORY_CHANGES,
	MONITOR_DISK_CHANGES,
	MONITOR_TOP_SEALED,
	MONITOR_SAME_BYTES,
	MONITOR_UNMAP,
	MONITOR_ONLY_CHANGED,
	MONITOR_PAGES,
	MONITOR_END,
	MONITOR_DISK_RATE,
	MONITOR_BALLOON_PAGES,
	MONITOR_READ_BYTES,
	MONITOR_WRITTEN_BYTES,
	MONITOR_USES_IO_URING,
	MONITOR_DISK_BYTES,
	MONITOR_NET_RATE,
	MONITOR_NET_HOLDS, /* a tap will come, so the guest's frames wait and are not refused */
	MONITOR_SENT_BYTES,
	MONITOR_RECEIVED_BYTES,
	MONITOR_PARK, /* a rollback leaves the guest stopped, until the next one */
	MONITOR_CPU_BASELINE,
};

enum guest_end {
	GUEST_POWERED_OFF,
	GUEST_REBOOTED,
	GUEST_PANICKED,
	GUEST_FAILED,
};

#define MONITOR_MAX_DISKS 8
/* What the peer of a MONITOR_CONNECT with ANNOUNCE reads first, once the guest has accepted. */
#define MONITOR_ACCEPTED 0x01
