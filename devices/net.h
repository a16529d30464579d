/*
 * virtio-net. With a tap, frames pass between it and the guest's buffers. With none, the card
 * itself refuses whatever the guest tries, so that nothing has to time out.
 */
#pragma once

#include "devices/virtio/virtio.h"
#include "vmm/net/event.h"
#include "vmm/net/layout.h"

#define NET_REPORTS_PER_SECOND 100

struct net_listener {
	/* Before the guest can see the refusal. The excess comes later, as one NET_DROPPED. */
	void (*refused)(void *context, const struct net_event *event);
	/* Once after virtio_net_hold: a frame is waiting. */
	void (*wanted)(void *context);
	/* A spell of holding frames back for the rate has begun. */
	void (*throttled)(void *context);
	void *context;
};

/* Of the Ethernet frames that passed through a tap. */
struct net_counters {
	uint64_t sent_bytes, received_bytes;
};

/*
 * With no listener the link is down, and what the guest sends is dropped. Loading state replaces
 * `mac` with the address that the guest already knows.
 */
MUST_CHECK int virtio_net_create(struct virtio_device **out, const struct virtio_env *env,
				 const uint8_t mac[NET_MAC_BYTES],
				 const struct net_listener *listener, struct err *err);

/*
 * Takes over `tap`, which is non-blocking and has a 12-byte little-endian header, or unplugs the
 * card if that is -1. It ends any holding. It runs the loop, so no completion may call it.
 */
MUST_CHECK int virtio_net_plug(struct virtio_device *dev, int tap, struct err *err);
/* Until the next virtio_net_plug, an unplugged card leaves the guest's frames in their queue. */
void virtio_net_hold(struct virtio_device *dev);

/* For each direction; 0 lifts the limit. */
void virtio_net_set_rate(struct virtio_device *dev, uint64_t bytes_per_second);
struct net_counters virtio_net_counters(const struct virtio_device *dev);
