/*
 * One connection to a keeper, with a scripted client, guest and gateway. The relay and the handling
 * of requests are real. What would need a monitor is replaced at link time (tests/fuzz.mk).
 */
#pragma once

#include "guest/protocol.h"
#include "tests/fuzz/fuzz.h"

enum keeper_step {
	CLIENT_SENDS = 1, /* frames */
	GUEST_SENDS,      /* frames */
	CLIENT_SHUTS,     /* u8 how; 3 closes */
	GUEST_SHUTS,      /* the same */
	BOTH_READ,
	HOST_FAILS,      /* the next thing that needs the monitor */
	MONITOR_REPLIES, /* the fields of its replies from now on */
	CLIENT_PASSES,   /* frames, with the channel of a new gateway */
	GATEWAY_STARTS,
	GATEWAY_SENDS, /* frames, with a descriptor for a tap */
	GATEWAY_ENDS,
};

void keeper_rig_run(struct slice script);
