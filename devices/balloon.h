/* virtio-balloon: free page reporting, and inflation towards a target. */
#pragma once

#include "devices/virtio/virtio.h"

/*
 * The guest no longer needs what these pages of struct ram hold. They must stay mapped and
 * writable, and the callee records in ram->dirty whatever it changes.
 */
typedef void balloon_release_fn(void *context, struct page_run pages);

MUST_CHECK int virtio_balloon_create(struct virtio_device **out, const struct virtio_env *env,
				     balloon_release_fn *release, void *context, struct err *err);
/* Asks the guest to do without `pages` in all. Loading state brings back the saved target. */
void virtio_balloon_set_target(struct virtio_device *dev, uint32_t pages);
/* How many pages the guest claims to have given up. */
uint32_t virtio_balloon_inflated(const struct virtio_device *dev);
