/* virtio-rng: the host kernel's random bytes. */
#pragma once

#include "devices/virtio/virtio.h"

/* A larger buffer is filled only this far. */
#define RNG_MAX_REQUEST_BYTES 4096

MUST_CHECK int virtio_rng_create(struct virtio_device **out, const struct virtio_env *env,
				 struct err *err);
