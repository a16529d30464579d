/* The card's life: creation, saved state, and the coming and going of its tap. */
#include <linux/virtio_ids.h>
#include <poll.h>
#include <stdlib.h>

#include "devices/net/card.h"
#include "vmm/base/fd.h"

#define CONFIG_MAC offsetof(struct virtio_net_config, mac)
#define CONFIG_STATUS offsetof(struct virtio_net_config, status)

/* A snapshot freezes what the driver accepted, so this is all that a tap can ever make use of. */
#define FEATURES                                                                                   \
	(VIRTIO_FEATURE(VIRTIO_NET_F_MAC) | VIRTIO_FEATURE(VIRTIO_NET_F_STATUS) |                  \
	 VIRTIO_FEATURE(VIRTIO_NET_F_CSUM) | VIRTIO_FEATURE(VIRTIO_NET_F_GUEST_CSUM) |             \
	 VIRTIO_FEATURE(VIRTIO_NET_F_HOST_TSO4) | VIRTIO_FEATURE(VIRTIO_NET_F_HOST_TSO6) |         \
	 VIRTIO_FEATURE(VIRTIO_NET_F_GUEST_TSO4) | VIRTIO_FEATURE(VIRTIO_NET_F_GUEST_TSO6) |       \
	 VIRTIO_FEATURE(VIRTIO_NET_F_MRG_RXBUF))

enum {
	SAVED_MAC = 1,
	SAVED_LINK_IS_UP = 2, /* optional: as far as the driver was told */
};

static struct net_card *card_of(const struct virtio_device *dev)
{
	return CONTAINER_OF(dev, struct net_card, dev);
}

bool net_negotiated(const struct net_card *card, unsigned feature)
{
	return card->dev.regs.features & VIRTIO_FEATURE(feature);
}

static uint32_t drop(struct virtio_device *dev, struct virtq_chain *frame)
{
	(void)dev;
	(void)frame;
	return 0;
}

static void ask_for_tap(struct net_card *card)
{
	struct virtq *queue = &card->dev.regs.queue[TRANSMIT_QUEUE];
	struct iovec storage[VIRTQ_MAX_SEGMENTS];
	struct virtq_chain chain;

	if (card->said_wanted || !virtq_pop(queue, &chain, storage))
		return;
	virtq_unpop(queue, 1);
	card->said_wanted = true;
	card->listener.wanted(card->listener.context);
}

static void serve(struct virtio_device *dev)
{
	struct net_card *card = card_of(dev);

	if (card->link_has_changed) {
		card->link_has_changed = false;
		virtio_config_changed(dev);
	}
	if (card->tap && card->tap->closing)
		return;
	if (!card->link_is_up || (card->tap && card->tap->dead)) {
		if (!card->tap || !card->tap->writes_pending)
			virtio_serve_each(dev, TRANSMIT_QUEUE, NET_QUEUE_SIZE, drop);
	} else if (card->tap) {
		net_transmit(card);
		net_receive(card);
	} else if (card->holds) {
		ask_for_tap(card);
	} else {
		net_refuse(card);
	}
}

static void tap_is_ready(struct net_tap *tap, int result)
{
	tap->dead |= result < 0 && result != -ECANCELED;
	tap->card->dev.known_idle = false;
	virtio_serve(&tap->card->dev);
}

static void became_readable(struct loop_op *op, int result)
{
	tap_is_ready(CONTAINER_OF(op, struct net_tap, until_readable), result);
}

static void became_writable(struct loop_op *op, int result)
{
	tap_is_ready(CONTAINER_OF(op, struct net_tap, until_writable), result);
}

void net_await_tap(struct net_tap *tap, struct loop_op *poll)
{
	if (!tap->closing && !tap->dead)
		loop_submit(tap->card->dev.env.loop, poll);
}

static void unplug(struct net_card *card)
{
	struct loop *loop = card->dev.env.loop;
	struct net_tap *tap = card->tap;

	if (!tap)
		return;
	tap->closing = true;
	loop_cancel(loop, &tap->until_readable);
	loop_cancel(loop, &tap->until_writable);
	while (card->dev.in_flight || tap->until_readable.busy || tap->until_writable.busy)
		loop_run_once(loop, 0);
	fd_close(&tap->fd);
	free(tap);
	card->tap = NULL;
}

int virtio_net_plug(struct virtio_device *dev, int fd, struct err *err)
{
	struct net_card *card = card_of(dev);

	unplug(card);
	card->holds = false;
	virtio_yield(dev);
	if (fd < 0)
		return 0;

	struct net_tap *tap = calloc(1, sizeof(*tap));

	if (!tap) {
		fd_close(&fd);
		return err_sys(err, ENOMEM, "cannot plug in the network");
	}
	tap->card = card;
	tap->fd = fd;
	tap->until_readable = (struct loop_op){
		.kind = LOOP_POLL, .fd = fd, .events = POLLIN, .done = became_readable};
	tap->until_writable = (struct loop_op){
		.kind = LOOP_POLL, .fd = fd, .events = POLLOUT, .done = became_writable};
	card->tap = tap;
	return 0;
}

void virtio_net_hold(struct virtio_device *dev)
{
	card_of(dev)->holds = true;
	card_of(dev)->said_wanted = false;
}

void virtio_net_set_rate(struct virtio_device *dev, uint64_t bytes_per_second)
{
	throttle_set_rate(&card_of(dev)->sending, bytes_per_second);
	throttle_set_rate(&card_of(dev)->receiving, bytes_per_second);
}

struct net_counters virtio_net_counters(const struct virtio_device *dev)
{
	return card_of(dev)->counters;
}

static void save(const struct virtio_device *dev, struct buf *out)
{
	const struct net_card *card = card_of(dev);

	put_bytes(out, SAVED_MAC, dev->config + CONFIG_MAC, NET_MAC_BYTES);
	put_u64(out, SAVED_LINK_IS_UP, card->link_is_up != card->link_has_changed);
}

static int load(struct virtio_device *dev, struct fields *in, struct err *err)
{
	struct net_card *card = card_of(dev);
	bool link_was_up = get_u64_or(in, SAVED_LINK_IS_UP, false);
	uint8_t mac[NET_MAC_BYTES];

	get_exact(in, SAVED_MAC, mac, sizeof(mac));
	if (in->bad)
		return err_set(err, EINVAL, "its state is damaged");
	memcpy(dev->config + CONFIG_MAC, mac, sizeof(mac));
	card->link_has_changed = link_was_up != card->link_is_up;
	/* Either is work that the saved queues know nothing of. */
	if (card->tap || card->link_has_changed)
		virtio_yield(dev);
	return 0;
}

static void fini(struct virtio_device *dev)
{
	struct net_card *card = card_of(dev);

	unplug(card);
	throttle_fini(&card->sending);
	throttle_fini(&card->receiving);
	loop_cancel(dev->env.loop, &card->report_timer);
	while (card->report_timer.busy)
		loop_run_once(dev->env.loop, 0);
}

static const struct virtio_ops net_ops = {
	.name = "network",
	.id = VIRTIO_ID_NET,
	.queue_count = NET_QUEUE_COUNT,
	.max_queue_size = NET_QUEUE_SIZE,
	.passive_queues = 1 << RECEIVE_QUEUE,
	.serve = serve,
	.save = save,
	.load = load,
	.fini = fini,
};

int virtio_net_create(struct virtio_device **out, const struct virtio_env *env,
		      const uint8_t mac[NET_MAC_BYTES], const struct net_listener *listener,
		      struct err *err)
{
	int rc = virtio_create(out, sizeof(struct net_card), &net_ops, env, FEATURES, err);

	if (rc)
		return rc;

	struct net_card *card = card_of(*out);

	memcpy(card->dev.config + CONFIG_MAC, mac, NET_MAC_BYTES);
	if (listener) {
		card->listener = *listener;
		card->link_is_up = true;
		store_le16(card->dev.config + CONFIG_STATUS, VIRTIO_NET_S_LINK_UP);
	}
	card->sending = card->receiving = (struct throttle){
		.dev = *out,
		.spell_began = card->listener.throttled,
		.context = card->listener.context,
	};
	return 0;
}
