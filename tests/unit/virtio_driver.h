/*
 * A virtio driver for tests, with real guest RAM, eventfds and loop. It follows the event index
 * strictly, so a device that forgets to ask for a kick stalls here as it would under Linux.
 */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <linux/virtio_config.h>
#include <linux/virtio_mmio.h>
#include <linux/virtio_ring.h>

#include "devices/virtio/device.h"
#include "tests/unit/backends.h"

#define RIG_LOW_BYTES (2 * MIB)
#define RIG_HIGH_START (4 * GIB)
#define RIG_HIGH_BYTES (2 * MIB)
#define RING_MAX_SIZE 256
#define RING_MAX_BUFFERS 16

#define STATUS_FEATURES (VIRTIO_CONFIG_S_ACKNOWLEDGE | VIRTIO_CONFIG_S_DRIVER)
#define STATUS_QUEUES (STATUS_FEATURES | VIRTIO_CONFIG_S_FEATURES_OK)
#define STATUS_LIVE (STATUS_QUEUES | VIRTIO_CONFIG_S_DRIVER_OK)

struct buffer {
	uint64_t address;
	uint32_t len;
	bool writable;
};

struct used {
	uint32_t head, len;
};

struct ring {
	uint16_t size, next_available, kicked_at, next_used, free_count;
	uint64_t descriptors, available, used, indirect_tables;
	uint16_t free_heads[RING_MAX_SIZE];
};

/* What a real guest would keep in its RAM, and so what a snapshot captures along with it. */
struct driver {
	uint64_t features, next_free;
	struct ring ring[VIRTIO_MAX_QUEUES];
};

struct rig {
	struct ram ram;
	struct virtio_env env;
	struct virtio_device *dev;
	struct driver driver;
	/* RAM as the guest alone would have left it. NULL turns the check of dirty pages off. */
	uint8_t *shadow;
};

struct checkpoint {
	struct buf state;
	struct driver driver;
	uint8_t *ram;
};

/* The caller then creates rig->dev. */
void rig_open(struct rig *rig, unsigned loop_entries);
void rig_close(struct rig *rig);
void rig_skip_dirty_checks(struct rig *rig);

typedef int rig_create_fn(struct virtio_device **out, const struct virtio_env *env,
			  struct err *err);

/* A cmocka fixture, for a file whose tests need only a rig with a started device. */
struct rig_fixture {
	struct rig *rig;
	rig_create_fn *create;
};

int rig_set_up(void **fixture);
int rig_tear_down(void **fixture);

#define RIG_TEST(name, fixture)                                                                    \
	cmocka_unit_test_prestate_setup_teardown(name, rig_set_up, rig_tear_down, fixture)

/* Runs the loop until nothing happens. Fails if it spins, or if a changed page is not dirty. */
void rig_settle(struct rig *rig);
/* Whether the line was raised since the last call. */
bool rig_interrupted(struct rig *rig);
/* Reads and resets an eventfd that does not block. */
bool take_event(int fd);

uint64_t mmio_access(struct rig *rig, struct bus_access access);
uint32_t mmio_read(struct rig *rig, uint64_t offset);
void mmio_write(struct rig *rig, uint64_t offset, uint32_t value);
bool rig_needs_reset(struct rig *rig);

/* The steps of a driver's start, and all of them at once. Offered features are accepted. */
void rig_negotiate(struct rig *rig, uint64_t declined_features);
void rig_set_up_queue(struct rig *rig, unsigned queue);
void rig_start(struct rig *rig, uint64_t declined_features);

/* Page-aligned, and never freed. */
uint64_t guest_alloc(struct rig *rig, uint64_t len);
const uint8_t *guest_bytes(struct rig *rig, uint64_t address, uint64_t len);
void guest_write(struct rig *rig, uint64_t address, const void *data, uint64_t len);
void guest_fill(struct rig *rig, uint64_t address, uint8_t byte, uint64_t len);
void guest_write_descriptor(struct rig *rig, uint64_t table, unsigned index,
			    struct vring_desc descriptor);

/* Adds a chain, through an indirect table if there are several buffers. Returns its head. */
uint16_t ring_add(struct rig *rig, unsigned queue, const struct buffer *buffers, unsigned count);
void ring_offer(struct rig *rig, unsigned queue, uint16_t head);
/* Kicks if the device has asked for that. */
void ring_kick(struct rig *rig, unsigned queue);
/* With nothing used, asks for an interrupt and returns false. */
bool ring_take(struct rig *rig, unsigned queue, struct used *used);
/* Adds, kicks and settles. Returns the length that the chain came back with. */
uint32_t ring_exchange(struct rig *rig, unsigned queue, const struct buffer *buffers,
		       unsigned count);

/* Both leave the device paused. */
void rig_save(struct rig *rig, struct checkpoint *checkpoint);
void rig_load(struct rig *rig, const struct checkpoint *checkpoint);
void checkpoint_free(struct checkpoint *checkpoint);

/* The bytes at `offset` of an endless stream in which any loss or reordering shows. */
void fill_pattern(void *to, uint64_t offset, size_t len);
void assert_pattern(const void *data, uint64_t offset, size_t len);
