/* Finding room for a frame in the guest's receive buffers (virtio 1.2, section 5.1.6.4). */
#include "devices/net/card.h"

static struct virtq *receive_queue(struct net_card *card)
{
	return &card->dev.regs.queue[RECEIVE_QUEUE];
}

static bool can_grow(struct net_card *card, const struct net_room *room)
{
	return !room->count || (net_negotiated(card, VIRTIO_NET_F_MRG_RXBUF) &&
				room->count < receive_queue(card)->config.size &&
				room->bytes.count <= VIRTQ_MAX_SEGMENTS);
}

static void add_chain(struct net_room *room, struct virtq_chain *chain, uint32_t wanted)
{
	iov_truncate(&chain->writable, wanted - room->bytes.len);
	memmove(room->storage + room->bytes.count, chain->writable.iov,
		chain->writable.count * sizeof(struct iovec));
	room->bytes.count += chain->writable.count;
	room->bytes.len += chain->writable.len;
	room->chain[room->count].head = chain->head;
	room->chain[room->count++].len = chain->writable.len;
}

bool net_room_take(struct net_card *card, struct net_room *room, uint32_t wanted)
{
	struct virtq *queue = receive_queue(card);
	struct virtq_chain chain;
	unsigned useless = 0;

	room->bytes = (struct iov_list){.iov = room->storage};
	room->count = 0;
	while (room->bytes.len < wanted && can_grow(card, room)) {
		if (!virtq_pop(queue, &chain, room->storage + room->bytes.count)) {
			net_room_put_back(card, room);
			return false;
		}
		if (room->count || chain.writable.len >= NET_HEADER_BYTES) {
			add_chain(room, &chain, wanted);
			continue;
		}
		virtq_push(queue, chain.head, 0);
		if (++useless == NET_QUEUE_SIZE) {
			virtio_yield(&card->dev);
			return false;
		}
	}
	return true;
}

void net_room_put_back(struct net_card *card, const struct net_room *room)
{
	virtq_unpop(receive_queue(card), room->count);
}

void net_room_deliver(struct net_card *card, const struct net_room *room,
		      struct virtio_net_hdr_v1 header, uint32_t len)
{
	unsigned used = 0;

	for (uint32_t part; len; len -= part, used++) {
		part = (uint32_t)min_u64(len, room->chain[used].len);
		virtq_push(receive_queue(card), room->chain[used].head, part);
	}
	virtq_unpop(receive_queue(card), room->count - used);
	header.num_buffers = htole16(used);
	iov_write(card->dev.env.ram, &room->bytes, &header, NET_HEADER_BYTES);
}
