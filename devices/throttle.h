/*
 * A token bucket for a device. A request's size is known only once it has been taken, so it is
 * charged afterwards, and the next one waits until the debt is paid.
 */
#pragma once

#include "devices/virtio/virtio.h"

struct bucket {
	double tokens; /* bytes */
	uint64_t refilled_at;
};

struct throttle {
	struct virtio_device *dev; /* served again when the wait is over */
	uint64_t bytes_per_second; /* 0 for no limit */
	struct bucket own;
	struct bucket *shared; /* another device's, to use in its place; or NULL */
	struct loop_op timer;
	bool holding; /* the last request was refused */
	/* A spell of holding back lasts until the guest has let the bucket fill again. */
	bool in_spell;
	uint64_t spells;
	void (*spell_began)(void *context);
	void *context;
};

void throttle_set_rate(struct throttle *throttle, uint64_t bytes_per_second);
/* Whether a request that is waiting may start. If not, the device will be served when it may. */
bool throttle_admits(struct throttle *throttle);
void throttle_charge(struct throttle *throttle, uint64_t bytes);
/* For a request that was charged, and then not carried out. */
void throttle_refund(struct throttle *throttle, uint64_t bytes);
bool throttle_in_debt(struct throttle *throttle);
/* Runs the loop until the timer has ended. */
void throttle_fini(struct throttle *throttle);
