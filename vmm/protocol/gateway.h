/*
 * Keeper to gateway, on a stream socket. The gateway faces the guest and the internet, so the
 * keeper checks all that it says. An upgrade can put two builds at the two ends, so numbers are
 * never changed or reused.
 *
 * A client runs `vmm-gateway serve ID WAIVED` with the socket and the store as below.
 * When the keeper shuts its end for writing, or dies, the gateway reports the connections that
 * were open and exits. The keeper reads end of file once all its processes have gone.
 */
#pragma once

#include "vmm/base/frame.h"

#define GATEWAY_PROGRAM "bin/vmm-gateway"
#define GATEWAY_CHANNEL_FD 3
#define GATEWAY_STORE_FD 4 /* the store's folder, where it finds which program --ask names */
#define GATEWAY_MAX_PAYLOAD (4 * MIB)
#define GATEWAY_EVENT_MAX_BYTES (4 * KIB)
/* In a sandbox's folder: its settings, as in vmm/net/settings.h. */
#define SANDBOX_NETWORK "network"

enum gateway_frame {
	/*
	 * SETTINGS, GRANTS and PIN. Each gets FRAME_OK once it is in force and what it forbids has
	 * been cut, or FRAME_ERROR with the old settings still in force. The first FRAME_OK carries
	 * the tap. A secret with no grant keeps the value that it had, if any.
	 */
	GATEWAY_CONFIGURE = 0x300,
	GATEWAY_RESET = 0x301, /* the guest was rolled back: cut every connection. No reply */

	/* From the gateway, at any time. A refusal is reported before the guest can see it. */
	GATEWAY_EVENT = 0x302,  /* a struct net_event */
	GATEWAY_FAILED = 0x303, /* as FRAME_ERROR; it then exits */
};

enum gateway_tag {
	GATEWAY_SETTINGS = 3,
	GATEWAY_GRANTS = 4,
	/* Repeated: an earlier gateway's NET_LOOKUP, since the guest may remember its answer. */
	GATEWAY_PIN = 5,
};
