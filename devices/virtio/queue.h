/*
 * The one walker of split virtqueues (virtio 1.2, section 2.7). The guest may change a ring at any
 * moment, so each value is read once, and devices see only segments that lie in guest RAM.
 */
#pragma once

#include "devices/virtio/iov.h"

/* The most descriptors in a chain, not counting the one that points to an indirect table. */
#define VIRTQ_MAX_SEGMENTS 256

/* What the driver sets. */
struct virtq_config {
	uint32_t size;
	struct gpa descriptors, available, used;
	bool ready;
};

struct virtq {
	struct virtq_config config;
	/* The rest is set by virtq_start. A queue that has not started is always empty. */
	struct ram *ram;
	const uint8_t *descriptors;
	const uint16_t *available;
	uint16_t *used;
	bool event_index, indirect;
	uint16_t next_available, last_seen_available;
	uint16_t next_used, published_used;
	/* How the driver corrupted the queue. Once this is set, nothing more is popped. */
	const char *fault;
};

struct virtq_chain {
	uint16_t head;
	struct iov_list readable, writable;
};

/* Checks the configuration and starts at ring index `position`. Touches no guest memory. */
MUST_CHECK bool virtq_start(struct virtq *queue, struct ram *ram, unsigned max_size,
			    uint64_t features, uint16_t position);

/*
 * Takes the next chain, whose segments go in `storage`. False if the queue has a fault, or if it
 * is empty: the driver has then been asked to kick for the next chain.
 */
MUST_CHECK bool virtq_pop(struct virtq *queue, struct virtq_chain *chain,
			  struct iovec storage[VIRTQ_MAX_SEGMENTS]);
/* Puts back the last `count` chains popped. */
void virtq_unpop(struct virtq *queue, unsigned count);
/* Returns a chain. Its buffers remain the device's until virtq_publish. */
void virtq_push(struct virtq *queue, uint16_t head, uint32_t written);
/* Shows the driver what was pushed, and says whether it wants an interrupt. */
MUST_CHECK bool virtq_publish(struct virtq *queue);

/* Whether the queue is empty, and the driver is bound to kick for its next chain. */
bool virtq_idle(const struct virtq *queue);
