/* An unplugged card's answers: no name exists, and every port is closed. */
#include "devices/net/card.h"
#include "vmm/net/packet.h"

/* What a frame from the guest calls for. */
struct refusal {
	struct buf frame; /* with room for virtio's header; empty if there is no answer */
	bool is_reported;
	struct net_event event;
};

static void report_excess(struct loop_op *op, int result)
{
	struct net_card *card = CONTAINER_OF(op, struct net_card, report_timer);
	struct net_event event = {
		.kind = NET_DROPPED, .verdict = NET_DENIED, .count = card->unreported};

	card->unreported = 0;
	if (result != -ECANCELED)
		card->listener.refused(card->listener.context, &event);
}

static void report(struct net_card *card, const struct net_event *event)
{
	uint64_t now = monotonic_ns();

	if (!card->reports || now - card->reports_began_ns >= NS_PER_S) {
		card->reports_began_ns = now;
		card->reports = 0;
	}
	if (card->reports++ < NET_REPORTS_PER_SECOND) {
		card->listener.refused(card->listener.context, event);
	} else if (!card->unreported++) {
		card->report_timer = (struct loop_op){
			.kind = LOOP_TIMER,
			.deadline = card->reports_began_ns + NS_PER_S,
			.done = report_excess,
		};
		loop_submit(card->dev.env.loop, &card->report_timer);
	}
}

/* This and the next return the protocol of the answer, or 0 for none. */
static uint8_t refuse_lookup(const struct packet *packet, struct buf *answer,
			     struct net_event *event)
{
	struct dns_question question;
	SCOPED_BUF reply = {0};

	if (packet->protocol != PROTOCOL_UDP || packet->to.port != DNS_PORT ||
	    dns_read_question(packet->payload, &question))
		return 0;
	dns_write_reply(&reply, &question, DNS_NO_SUCH_NAME, NULL, 0, 0);
	packet_write_datagram(answer, packet, buf_slice(&reply));
	answer->failed |= reply.failed;
	net_event_suggest(event, question.name.text, 0, NULL);
	event->kind = NET_LOOKUP;
	event->record_type = question.type;
	return PROTOCOL_UDP;
}

static uint8_t refuse_connection(const struct packet *packet, struct buf *answer,
				 struct net_event *event)
{
	struct endpoint to = {address_for_host(&packet->to.address), packet->to.port};

	net_event_suggest(event, NULL, packet->protocol, &to);
	event->kind = NET_CONNECTION;
	return packet_write_refusal(answer, packet);
}

static void judge(struct iov_list *sent, struct refusal *refusal)
{
	struct ethhdr link, back;
	struct packet packet;
	SCOPED_BUF copy = {0};
	SCOPED_BUF answer = {0};

	if (sent->len <= NET_SHORTEST_FRAME || sent->len > NET_LONGEST_FRAME)
		return;
	iov_skip(sent, NET_HEADER_BYTES);
	if (!iov_take(sent, &link, sizeof(link)) ||
	    (link.h_proto != htobe16(ETH_P_IP) && link.h_proto != htobe16(ETH_P_IPV6)))
		return;

	uint32_t len = sent->len;
	uint8_t *ip = buf_reserve(&copy, len);

	if (!ip || !iov_take(sent, ip, len) || packet_read_ip((struct slice){ip, len}, &packet))
		return;

	uint8_t protocol = refuse_lookup(&packet, &answer, &refusal->event);

	if (!protocol)
		protocol = refuse_connection(&packet, &answer, &refusal->event);
	refusal->event.verdict = NET_DENIED;
	refusal->is_reported = packet.opens;
	if (!protocol || answer.failed)
		return;
	memcpy(back.h_dest, link.h_source, ETH_ALEN);
	memcpy(back.h_source, link.h_dest, ETH_ALEN);
	back.h_proto = link.h_proto;
	buf_append(&refusal->frame, &(struct virtio_net_hdr_v1){0}, NET_HEADER_BYTES);
	buf_append(&refusal->frame, &back, sizeof(back));
	packet_write_ip(&refusal->frame, &packet, protocol, answer.len);
	buf_append(&refusal->frame, answer.data, answer.len);
}

/* False if the answer has to wait for a buffer. */
static bool deliver(struct net_card *card, const struct buf *frame)
{
	uint32_t len = (uint32_t)frame->len;
	struct net_room room;

	if (!len || frame->failed)
		return true;
	if (!net_room_take(card, &room, len))
		return false;
	if (room.bytes.len < len) {
		net_room_put_back(card, &room);
		return true;
	}
	iov_write(card->dev.env.ram, &room.bytes, frame->data, len);
	net_room_deliver(card, &room, (struct virtio_net_hdr_v1){0}, len);
	return true;
}

/* The guest sees nothing until this has returned, so every report precedes its answer. */
void net_refuse(struct net_card *card)
{
	struct virtq *queue = &card->dev.regs.queue[TRANSMIT_QUEUE];
	struct iovec storage[VIRTQ_MAX_SEGMENTS];
	struct virtq_chain chain;

	for (unsigned budget = NET_WRITES_PER_BATCH; budget; budget--) {
		if (!virtq_pop(queue, &chain, storage))
			return;

		struct refusal refusal = {0};

		judge(&chain.readable, &refusal);

		bool answered = deliver(card, &refusal.frame);

		buf_free(&refusal.frame);
		if (!answered) {
			virtq_unpop(queue, 1); /* so no answer is ever owed at a checkpoint */
			return;
		}
		if (refusal.is_reported)
			report(card, &refusal.event);
		virtq_push(queue, chain.head, 0);
	}
	virtio_yield(&card->dev);
}
