/*
 * From the tap to the guest. A frame's length is known only once it has been read, so each read
 * gets room for the longest, and the next starts in the buffers that it left over.
 */
#include "devices/net/card.h"

/* Sums the bytes from `start` to `end` as RFC 1071 does. */
static uint16_t checksum(const struct iov_list *bytes, uint32_t start, uint32_t end)
{
	struct iovec part[2 * VIRTQ_MAX_SEGMENTS];
	unsigned count = iov_slice(bytes, start, end - start, part);
	uint64_t sum = 0;
	bool high = true;

	for (unsigned i = 0; i < count; i++)
		for (size_t at = 0; at < part[i].iov_len; at++, high = !high)
			sum += (unsigned)((const uint8_t *)part[i].iov_base)[at] << (high ? 8 : 0);
	while (sum >> 16)
		sum = (sum & UINT16_MAX) + (sum >> 16);
	/* To UDP, 0 would mean that there is no checksum. */
	return sum == UINT16_MAX ? UINT16_MAX : (uint16_t)~sum;
}

static bool finish_checksum(struct net_tap *tap, uint32_t len)
{
	uint32_t start = NET_HEADER_BYTES + le16toh(tap->header.csum_start);
	uint32_t field = start + le16toh(tap->header.csum_offset);
	struct iovec storage[sizeof(uint16_t)];
	struct iov_list place = {.iov = storage, .len = sizeof(uint16_t)};

	if (!range_fits(field, place.len, len))
		return false;

	uint16_t sum = htobe16(checksum(&tap->room.bytes, start, len));

	place.count = iov_slice(&tap->room.bytes, field, place.len, storage);
	iov_write(tap->card->dev.env.ram, &place, &sum, place.len);
	return true;
}

/* A tap's offloads are set before any driver has chosen its own. False if the frame must go. */
static bool suit_driver(struct net_tap *tap, uint32_t len)
{
	const struct net_card *card = tap->card;
	uint8_t kind = tap->header.gso_type, flags = tap->header.flags;

	if (kind != VIRTIO_NET_HDR_GSO_NONE &&
	    !(kind == VIRTIO_NET_HDR_GSO_TCPV4 && net_negotiated(card, VIRTIO_NET_F_GUEST_TSO4)) &&
	    !(kind == VIRTIO_NET_HDR_GSO_TCPV6 && net_negotiated(card, VIRTIO_NET_F_GUEST_TSO6)))
		return false;
	if (net_negotiated(card, VIRTIO_NET_F_GUEST_CSUM))
		return true;
	tap->header.flags = 0;
	return !(flags & VIRTIO_NET_HDR_F_NEEDS_CSUM) || finish_checksum(tap, len);
}

static void take_frame(struct net_tap *tap, uint32_t len)
{
	struct net_card *card = tap->card;
	struct net_room *room = &tap->room;

	iov_mark_dirty(card->dev.env.ram, &room->bytes, (uint32_t)min_u64(len, room->bytes.len));
	if (len < NET_SHORTEST_FRAME || len > room->bytes.len || !suit_driver(tap, len)) {
		net_room_put_back(card, room);
		return;
	}
	net_room_deliver(card, room, tap->header, len);
	card->counters.received_bytes += len - NET_HEADER_BYTES;
	throttle_charge(&card->receiving, len - NET_HEADER_BYTES);
	/* The rate is said to hold something back only if another frame comes. */
	if (throttle_in_debt(&card->receiving))
		net_await_tap(tap, &tap->until_readable);
}

static void read_ended(struct loop_op *op, int result)
{
	struct net_tap *tap = CONTAINER_OF(op, struct net_tap, read);
	struct net_card *card = tap->card;

	if (result > 0) {
		take_frame(tap, (uint32_t)result);
	} else {
		if (result == -EFAULT)
			iov_mark_dirty(card->dev.env.ram, &tap->room.bytes, tap->room.bytes.len);
		net_room_put_back(card, &tap->room);
		/* With the last two, the tap has dropped one frame. */
		tap->dead |= result != -EAGAIN && result != -EINTR && result != -EINVAL &&
			     result != -EFAULT;
		net_await_tap(tap, &tap->until_readable);
	}
	virtio_io_end(&card->dev);
	virtio_serve(&card->dev);
}

void net_receive(struct net_card *card)
{
	struct net_tap *tap = card->tap;
	struct iovec *next = tap->read_segments;

	if (tap->read.busy || tap->until_readable.busy || !throttle_admits(&card->receiving) ||
	    !net_room_take(card, &tap->room, NET_LONGEST_FRAME))
		return;
	*next++ = (struct iovec){&tap->header, NET_HEADER_BYTES};
	next += iov_slice(&tap->room.bytes, NET_HEADER_BYTES,
			  tap->room.bytes.len - NET_HEADER_BYTES, next);
	*next++ = (struct iovec){&tap->overflow, sizeof(tap->overflow)};
	tap->read = (struct loop_op){
		.kind = LOOP_READ_PACKET,
		.fd = tap->fd,
		.iov = tap->read_segments,
		.iov_count = (unsigned)(next - tap->read_segments),
		.done = read_ended,
	};
	virtio_io_begin(&card->dev);
	loop_submit(card->dev.env.loop, &tap->read);
}
