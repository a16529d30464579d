#include <linux/virtio_mmio.h>
#include <signal.h>
#include <sys/socket.h>

#include "devices/net.h"
#include "tests/fuzz/guest.h"

/* What the host does. */
enum {
	STEP_PLUG = STEP_DEVICE, /* u8: 0 unplugs, 1 holds, 2 plugs, 3 closes the host's end */
	STEP_SEND,               /* u16 zeros to add, bytes */
	STEP_RECEIVE,
	STEP_RATE, /* u32 */
};

#define LINK_V4 "\0\0\0\0\0\0\0\0\0\0\0\0\2\0\0\0\0\1\2\0\0\0\0\1\x08\0"
#define ADDRESSES "\xc0\0\0\2\xcb\0\x71\5"

static const char syn[] = LINK_V4 "\x45\0\0\x28\0\0\0\0\x40\6\0\0" ADDRESSES
				  "\x9c\x40\1\xbb\0\0\0\1\0\0\0\0\x50\2\xff\xff\0\0\0\0";
static const char lookup[] =
	LINK_V4 "\x45\0\0\x2f\0\0\0\0\x40\x11\0\0" ADDRESSES "\x9c\x40\0\x35\0\x1b\0\0"
		"\0\1\1\0\0\1\0\0\0\0\0\0\1x\0\0\1\0\1";
static int peer = -1;

/* The keeper ends a sandbox whose monitor reports nonsense. */
static void check_event(void *context, const struct net_event *event)
{
	struct net_event decoded;
	SCOPED_BUF record = {0};

	(void)context;
	net_event_encode(event, &record);
	check(!net_event_decode(&decoded, buf_slice(&record)));
}

static void ignore(void *context)
{
	(void)context;
}

static int create(struct virtio_device **out, const struct virtio_env *env, struct err *err)
{
	const struct net_listener listener = {check_event, ignore, ignore, NULL};

	return virtio_net_create(out, env, (uint8_t[NET_MAC_BYTES])NET_MAC, &listener, err);
}

static void plug(struct virtio_device *dev, unsigned how)
{
	int pair[2] = {-1, -1};
	struct err err;

	fd_close(&peer);
	if (how == 3)
		return;
	if (how == 2)
		check(!socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, pair));
	peer = pair[0];
	check(!virtio_net_plug(dev, pair[1], &err));
	if (how == 1)
		virtio_net_hold(dev);
}

static void take_step(struct virtio_device *dev, struct field step)
{
	static uint8_t zeros[UINT16_MAX];

	if (step.tag == STEP_PLUG) {
		plug(dev, take(&step.value, 1) % 4);
	} else if (step.tag == STEP_SEND) {
		size_t padding = take(&step.value, 2);
		struct iovec parts[] = {{(void *)step.value.data, step.value.len},
					{zeros, padding}};

		sendmsg(peer, &(struct msghdr){.msg_iov = parts, .msg_iovlen = 2}, MSG_NOSIGNAL);
	} else if (step.tag == STEP_RECEIVE) {
		receive_all(peer, NULL);
	} else if (step.tag == STEP_RATE) {
		virtio_net_set_rate(dev, take(&step.value, 4));
	}
}

void fuzz_one(struct slice input)
{
	signal(SIGPIPE, SIG_IGN);
	guest_run(&(struct fuzzed_device){create, take_step}, input);
	fd_close(&peer);
}

static void seed(uint8_t plugging)
{
	struct buf script = {0};

	put_start(&script);
	put_mmio(&script, VIRTIO_MMIO_CONFIG, false, 0);
	put_bytes(&script, STEP_PLUG, &plugging, 1);
	put_bytes(&script, STEP_RATE, "\0\0\1\0", 4);
	put_bytes(&script, STEP_SEND, "\0\x10\1\0\0\0\0\0\x22\0\x10\0", 12);
	for (int i = 0; i < 3; i++)
		put_chain(&script, 0, "", 0, 0, i ? 40000 : 1526);
	put_chain(&script, 1, syn, sizeof(syn) - 1, 0, 0);
	put_chain(&script, 1, lookup, sizeof(lookup) - 1, 0, 0);
	put_run(&script);
	put_bytes(&script, STEP_RECEIVE, "", 0);
	guest_seed(&script);
}

void fuzz_seeds(void)
{
	for (uint8_t plugging = 0; plugging < 3; plugging++)
		seed(plugging);
}
