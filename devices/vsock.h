/*
 * virtio-vsock: bridges the guest's streams to Unix stream sockets. Pausing and saving keep
 * streams open. Loading ends them all: host peers read end of file, and the guest gets a reset
 * for each stream that the saved state lists.
 */
#pragma once

#include "devices/virtio/virtio.h"

#define VSOCK_GUEST_CID 3
#define VSOCK_MAX_STREAMS 1024
#define VSOCK_MAX_DIALS 16
/* What a host peer that asked for it reads first, once the guest has accepted. */
#define VSOCK_ACCEPTED 0x01

/*
 * The guest wants `host_port`. Answer every call with virtio_vsock_dialled, after it has returned:
 * while VSOCK_MAX_DIALS are unanswered, the guest is refused.
 */
typedef void vsock_dial_fn(void *context, uint64_t token, uint32_t host_port);

/* With no `dial`, the guest is always refused. */
MUST_CHECK int virtio_vsock_create(struct virtio_device **out, const struct virtio_env *env,
				   vsock_dial_fn *dial, void *context, struct err *err);

/*
 * Takes `fd`, blocking or not, and bridges it to `guest_port`. The peer may write at once. It
 * reads end of file if the guest refuses, has no driver running yet, or has too many streams.
 * On a paused device the connection waits for virtio_resume.
 */
void virtio_vsock_connect(struct virtio_device *dev, int fd, uint32_t guest_port, bool announce);
/* Takes `fd`; -1 refuses. If the guest no longer waits for `token`, `fd` is just closed. */
void virtio_vsock_dialled(struct virtio_device *dev, uint64_t token, int fd);
