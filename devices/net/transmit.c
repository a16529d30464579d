/* From the guest to the tap, a batch at a time. The host's kernel checks each frame's header. */
#include "devices/net/card.h"

/* The first of the writes at the batch's end that the tap had no room for. */
static unsigned first_to_repeat(const struct net_tap *tap)
{
	unsigned first = tap->write_count;

	for (unsigned i = tap->write_count; i--;) {
		if (tap->write[i].result == -EAGAIN)
			first = i;
		else if (tap->write[i].len)
			break;
	}
	return first;
}

/* A frame that was refused before one that was taken is lost: a repeat would reorder them. */
static void end_batch(struct net_card *card)
{
	struct virtq *queue = &card->dev.regs.queue[TRANSMIT_QUEUE];
	struct net_tap *tap = card->tap;
	unsigned finished = first_to_repeat(tap);

	for (unsigned i = 0; i < tap->write_count; i++) {
		const struct net_write *write = &tap->write[i];

		if (write->result > 0)
			card->counters.sent_bytes += write->len;
		else
			throttle_refund(&card->sending, write->len);
		if (i < finished)
			virtq_push(queue, write->head, 0);
		tap->dead |= write->result == -EBADFD || write->result == -EPIPE;
	}
	virtq_unpop(queue, tap->write_count - finished);
	if (finished < tap->write_count)
		net_await_tap(tap, &tap->until_writable);
}

static void write_ended(struct loop_op *op, int result)
{
	struct net_write *write = CONTAINER_OF(op, struct net_write, op);
	struct net_card *card = write->card;

	write->result = result;
	if (--card->tap->writes_pending)
		return;
	end_batch(card);
	virtio_io_end(&card->dev);
	virtio_serve(&card->dev);
}

static void add_write(struct net_card *card, const struct virtq_chain *chain)
{
	struct net_tap *tap = card->tap;
	struct net_write *write = &tap->write[tap->write_count++];
	const struct iov_list *frame = &chain->readable;

	*write = (struct net_write){.card = card, .head = chain->head};
	if (frame->len < NET_SHORTEST_FRAME || frame->len > NET_LONGEST_FRAME)
		return;
	write->len = frame->len - NET_HEADER_BYTES;
	write->op = (struct loop_op){
		.kind = LOOP_WRITE_PACKET,
		.fd = tap->fd,
		.iov = frame->iov,
		.iov_count = frame->count,
		.done = write_ended,
	};
	throttle_charge(&card->sending, write->len);
	tap->writes_pending++;
	loop_submit(card->dev.env.loop, &write->op);
}

void net_transmit(struct net_card *card)
{
	struct virtq *queue = &card->dev.regs.queue[TRANSMIT_QUEUE];
	struct net_tap *tap = card->tap;
	struct virtq_chain chain;
	size_t segments = 0;

	if (tap->writes_pending || tap->until_writable.busy)
		return;
	tap->write_count = 0;
	while (tap->write_count < NET_WRITES_PER_BATCH &&
	       segments + VIRTQ_MAX_SEGMENTS <= ARRAY_LEN(tap->write_segments) &&
	       virtq_pop(queue, &chain, tap->write_segments + segments)) {
		if (!throttle_admits(&card->sending)) {
			virtq_unpop(queue, 1);
			break;
		}
		segments += chain.readable.count;
		add_write(card, &chain);
	}
	if (tap->writes_pending) {
		virtio_io_begin(&card->dev);
	} else if (tap->write_count) {
		end_batch(card);
		virtio_yield(&card->dev);
	}
}
