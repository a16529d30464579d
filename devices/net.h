/* virtio-net, as a card with no cable: the link is down and what the guest sends is dropped. */
#pragma once

#include "devices/virtio/virtio.h"

#define NET_MAC_BYTES 6

/* Loading state replaces `mac` with the address that the guest already knows. */
MUST_CHECK int virtio_net_create(struct virtio_device **out, const struct virtio_env *env,
				 const uint8_t mac[NET_MAC_BYTES], struct err *err);
