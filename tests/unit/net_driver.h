/* A guest's network driver, on top of virtio_driver.h, and a record of what its card reports. */
#pragma once

#include "devices/net/card.h"
#include "tests/unit/virtio_driver.h"

#define RECEIVE_BUFFER_BYTES 1536

struct card_rig {
	struct rig rig;
	unsigned wanted, throttled, events;
	struct net_event last_event;
	bool answered_before_report;
};

extern struct card_rig card;
extern struct rig_fixture card_fixture;
extern const uint8_t card_mac[NET_MAC_BYTES];

#define CARD_TEST(name) RIG_TEST(name, &card_fixture)

void card_post_buffers(unsigned count);
/* Queues a frame, header and all, without a kick. */
void card_queue(const void *frame, size_t len);
/* Kicks, settles, and returns how many queued frames have come back. */
unsigned card_flush(void);
/* Joins the buffers of the next frame, header and all. False if none has arrived. */
bool card_take(struct buf *frame);
