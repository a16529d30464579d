/* What the files of virtio-net share. */
#pragma once

#include <linux/if_ether.h>
#include <linux/virtio_net.h>

#include "devices/net.h"
#include "devices/throttle.h"
#include "devices/virtio/device.h"

#define NET_QUEUE_SIZE 256
#define NET_HEADER_BYTES ((uint32_t)sizeof(struct virtio_net_hdr_v1))
/* Both count the header. The longest has a VLAN tag, IPv6's header and its largest payload. */
#define NET_SHORTEST_FRAME (NET_HEADER_BYTES + ETH_HLEN)
#define NET_LONGEST_FRAME (NET_SHORTEST_FRAME + 4 + 40 + UINT16_MAX)
#define NET_WRITES_PER_BATCH 32

enum {
	RECEIVE_QUEUE,
	TRANSMIT_QUEUE,
	NET_QUEUE_COUNT
};

/* Chains taken off the receive queue for one frame. */
struct net_room {
	struct iov_list bytes;
	unsigned count;
	struct {
		uint16_t head;
		uint32_t len;
	} chain[NET_QUEUE_SIZE];
	struct iovec storage[2 * VIRTQ_MAX_SEGMENTS];
};

struct net_write {
	struct loop_op op;
	struct net_card *card;
	uint16_t head;
	uint32_t len; /* 0 for a chain that is dropped */
	int result;
};

/* Reads and writes never wait, so they end within a turn of the loop. Only the polls last. */
struct net_tap {
	struct net_card *card;
	int fd;
	bool dead, closing;
	struct loop_op until_readable, until_writable;

	struct loop_op read;
	struct net_room room;
	/* The header is judged where the guest cannot change it. */
	struct virtio_net_hdr_v1 header;
	uint8_t overflow; /* a read that reaches this did not fit */
	struct iovec read_segments[2 * VIRTQ_MAX_SEGMENTS + 2];

	struct net_write write[NET_WRITES_PER_BATCH];
	unsigned write_count, writes_pending;
	struct iovec write_segments[4 * VIRTQ_MAX_SEGMENTS];
};

struct net_card {
	struct virtio_device dev;
	struct net_listener listener;
	bool link_is_up, link_has_changed;
	bool holds, said_wanted;
	struct net_tap *tap; /* NULL while unplugged */
	struct throttle sending, receiving;
	struct net_counters counters;

	uint64_t reports_began_ns, reports, unreported;
	struct loop_op report_timer;
};

/* room.c */
/*
 * Takes `wanted` bytes, or all that this driver can ever give one frame. If it returns false it has
 * taken nothing, and the card is served again when that may change.
 */
MUST_CHECK bool net_room_take(struct net_card *card, struct net_room *room, uint32_t wanted);
void net_room_put_back(struct net_card *card, const struct net_room *room);
/* Writes the header before a frame of `len` bytes in all, and puts back the chains left over. */
void net_room_deliver(struct net_card *card, const struct net_room *room,
		      struct virtio_net_hdr_v1 header, uint32_t len);

/* receive.c and transmit.c, for a card with a tap. */
void net_receive(struct net_card *card);
void net_transmit(struct net_card *card);

/* device.c */
bool net_negotiated(const struct net_card *card, unsigned feature);
/* Has the card served when the tap is ready. Until then, `poll` is busy. */
void net_await_tap(struct net_tap *tap, struct loop_op *poll);

/* refuse.c, for a card with none. */
void net_refuse(struct net_card *card);
