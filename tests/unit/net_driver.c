#include "tests/unit/net_driver.h"

#define RECEIVE_AREA MIB
#define TRANSMIT_AREA RIG_HIGH_START

const uint8_t card_mac[NET_MAC_BYTES] = {2, 3, 5, 7, 11, 13};
struct card_rig card;
static uint64_t queued_bytes;

static void note_refusal(void *context, const struct net_event *event)
{
	const struct ring *ring = &card.rig.driver.ring[RECEIVE_QUEUE];

	(void)context;
	card.events++;
	card.last_event = *event;
	card.answered_before_report |=
		load_le16(guest_bytes(&card.rig, ring->used + 2, 2)) != ring->next_used;
}

static void note_wanted(void *context)
{
	(void)context;
	card.wanted++;
}

static void note_throttled(void *context)
{
	(void)context;
	card.throttled++;
}

static int create(struct virtio_device **out, const struct virtio_env *env, struct err *err)
{
	const struct net_listener listener = {note_refusal, note_wanted, note_throttled, NULL};

	card.wanted = card.throttled = card.events = 0;
	card.answered_before_report = false;
	queued_bytes = 0;
	return virtio_net_create(out, env, card_mac, &listener, err);
}

struct rig_fixture card_fixture = {&card.rig, create};

static uint64_t receive_buffer(uint32_t head)
{
	return RECEIVE_AREA + head * 2 * KIB;
}

void card_post_buffers(unsigned count)
{
	const struct ring *ring = &card.rig.driver.ring[RECEIVE_QUEUE];

	while (count--) {
		uint64_t address = receive_buffer(ring->free_heads[ring->free_count - 1]);

		ring_add(&card.rig, RECEIVE_QUEUE,
			 &(struct buffer){address, RECEIVE_BUFFER_BYTES, true}, 1);
	}
	ring_kick(&card.rig, RECEIVE_QUEUE);
	rig_settle(&card.rig);
}

void card_queue(const void *frame, size_t len)
{
	uint64_t address = TRANSMIT_AREA + queued_bytes;
	uint32_t first = (uint32_t)len / 3;
	const struct buffer parts[] = {{address, first, false},
				       {address + first, (uint32_t)len - first, false}};

	guest_write(&card.rig, address, frame, len);
	queued_bytes += len;
	ring_add(&card.rig, TRANSMIT_QUEUE, parts, ARRAY_LEN(parts));
}

unsigned card_flush(void)
{
	unsigned count = 0;

	ring_kick(&card.rig, TRANSMIT_QUEUE);
	rig_settle(&card.rig);
	for (struct used used; ring_take(&card.rig, TRANSMIT_QUEUE, &used); count++)
		assert_int_equal(used.len, 0);
	return count;
}

bool card_take(struct buf *frame)
{
	struct used used;

	frame->len = 0;
	if (!ring_take(&card.rig, RECEIVE_QUEUE, &used))
		return false;

	const uint8_t *header = guest_bytes(&card.rig, receive_buffer(used.head), NET_HEADER_BYTES);

	for (unsigned left = load_le16(header + offsetof(struct virtio_net_hdr_v1, num_buffers));
	     ;) {
		buf_append(frame, guest_bytes(&card.rig, receive_buffer(used.head), used.len),
			   used.len);
		if (!--left)
			return true;
		assert_true(ring_take(&card.rig, RECEIVE_QUEUE, &used));
	}
}
