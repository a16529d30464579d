/*
 * A scripted guest for virtio devices. Some steps are a correct driver's, which gets the fuzzer to
 * the device's own code, and the others let it spoil any register, ring or saved state.
 */
#pragma once

#include "devices/virtio/device.h"
#include "tests/fuzz/fuzz.h"

/* Each queue has three pages from here on: descriptors, available ring and used ring. */
#define GUEST_RINGS 0x1000
#define GUEST_HIGH_START (4 * GIB)

enum guest_step {
	STEP_POKE = 1, /* u32 offset into RAM, bytes */
	STEP_MMIO,     /* u16 address, u8 width, u8 write, u64 value */
	STEP_START,    /* u64 features to decline, u8 times to halve the queues */
	STEP_CHAIN, /* u8 queue, u8 shape, u16 zeros to add, u32 writable bytes, readable bytes */
	STEP_RUN,   /* kicks, and gives the loop a few turns */
	STEP_CHECKPOINT, /* saves, and loads that */
	STEP_LOAD,       /* a saved state */
	STEP_DEVICE,     /* this and above are the target's own */
};

struct fuzzed_device {
	int (*create)(struct virtio_device **out, const struct virtio_env *env, struct err *err);
	void (*step)(struct virtio_device *dev, struct field step); /* may be NULL */
};

void guest_run(const struct fuzzed_device *device, struct slice script);

/* These write steps. */
void put_start(struct buf *script);
void put_driver_start(struct buf *script, unsigned queues, unsigned size, uint64_t features);
void put_mmio(struct buf *script, uint16_t address, bool write, uint32_t value);
void put_chain(struct buf *script, uint8_t queue, const void *readable, size_t len, uint16_t zeros,
	       uint32_t writable);
void put_run(struct buf *script);
/* Adds `script` as a seed, followed by a checkpoint, a load of that state, and a kick. */
void guest_seed(struct buf *script);
