/*
 * The parts of the vsock device (virtio 1.2, section 5.10):
 *
 *     device.c      creation, dials, saved state
 *     stream.c      the table of streams, and the resets owed for those that are gone
 *     host.c        the host's sockets
 *     from_guest.c  the transmit queue
 *     to_guest.c    the receive queue
 *
 * Bytes move between guest RAM and a socket in non-blocking calls, so nothing is ever in flight and
 * a checkpoint never waits for a peer. Bytes for the guest stay in the socket until it has both
 * credit and buffers. Bytes from the guest that a socket will not take go to the stream's backlog,
 * whose size is the credit that we give, so one slow peer never holds up the transmit queue.
 *
 * All sockets sit in one edge-triggered epoll set, and the loop watches only that. A stream thus
 * has no operation of its own to re-arm or reap, and can be freed at any time.
 */
#pragma once

#include <linux/virtio_vsock.h>

#include "devices/virtio/device.h"
#include "devices/vsock.h"

#define VSOCK_HOST_CID 2
#define VSOCK_QUEUE_SIZE 128
#define VSOCK_HEADER_BYTES ((uint32_t)sizeof(struct virtio_vsock_hdr))
#define VSOCK_WINDOW_BYTES ((uint32_t)(256 * KIB))
#define VSOCK_SHUTDOWN_BOTH (VIRTIO_VSOCK_SHUTDOWN_RCV | VIRTIO_VSOCK_SHUTDOWN_SEND)
/* Bounds the owed resets plus the streams, each of which may yet need one. */
#define VSOCK_MAX_RESETS 4096
#define VSOCK_BUCKETS 64

enum {
	VSOCK_RECEIVE_QUEUE,
	VSOCK_TRANSMIT_QUEUE,
	VSOCK_EVENT_QUEUE,
	VSOCK_QUEUE_COUNT
};

struct port_pair {
	uint32_t host, guest;
};

/* In the list of owed resets, and in saved state: the host's port, then the guest's, as le32. */
#define PORT_PAIR_BYTES 8

enum stream_state {
	STREAM_DIALLING,   /* the guest has asked, and there is no socket yet */
	STREAM_CONNECTING, /* the host has asked */
	STREAM_OPEN,
	STREAM_LINGERING, /* the guest has forgotten it, and the backlog is still going out */
};

struct stream {
	struct vsock *vsock;
	struct stream *next_in_bucket, *next_waiting;
	struct port_pair ports;
	enum stream_state state;
	int fd;
	bool announce, waiting;

	/* Towards the guest. Byte counts wrap. */
	uint16_t owed_greeting; /* a request, a response, or 0 */
	bool owes_credit;
	uint32_t sent, guest_consumed, guest_window;
	unsigned batch; /* how many buffers to offer the next read */

	/* Towards the host. The backlog is a ring of VSOCK_WINDOW_BYTES, allocated on first need.
	 */
	uint32_t consumed, consumed_told;
	uint8_t *backlog;
	uint32_t backlog_start, backlog_len;

	/* Sets of VIRTIO_VSOCK_SHUTDOWN flags: what each end will no longer do. */
	uint32_t guest_shutdown, host_shutdown, host_shutdown_told;
	bool readable;     /* a read may find bytes or the end */
	bool input_finite; /* the peer will write no more, though bytes may be left to read */
};

struct dial {
	uint64_t token;        /* 0 for a free slot */
	struct stream *stream; /* NULL once the guest has given up */
};

struct vsock {
	struct virtio_device dev;
	vsock_dial_fn *dial;
	void *context;
	struct loop_op poll; /* of the epoll set, which the first socket creates */
	uint32_t next_host_port;
	uint64_t last_token;
	struct buf resets; /* port pairs, oldest first */
	unsigned stream_count;
	/* Streams with something for the guest, served in turn. */
	struct stream *first_waiting, *last_waiting;
	struct dial dials[VSOCK_MAX_DIALS];
	struct stream *buckets[VSOCK_BUCKETS];
};

/* stream.c */

/* NULL at a limit. */
struct stream *stream_create(struct vsock *vsock, struct port_pair ports, enum stream_state state);
/* Never finds a lingering stream. */
struct stream *stream_find(const struct vsock *vsock, struct port_pair ports);
void stream_free(struct stream *stream);
/* The guest knows that it is over. Frees the stream, now or once the backlog has gone out. */
void stream_end(struct stream *stream);
/* The same, when the guest has yet to be told. */
void stream_reset(struct stream *stream);
/* Calls `visit`, which may free its argument, for every stream. */
void stream_for_each(struct vsock *vsock, void (*visit)(struct stream *stream));

/* Gives the stream a turn on the receive queue, if it has a use for one. */
void stream_schedule(struct stream *stream);
struct stream *stream_next_waiting(struct vsock *vsock);
uint32_t stream_guest_credit(const struct stream *stream);

void port_pair_append(struct buf *out, struct port_pair ports);
/* Answers a packet that belongs to no stream, unless too many answers are owed already. */
void vsock_refuse(struct vsock *vsock, struct port_pair ports);

/* host.c */

/* Takes `fd` even when it fails. */
MUST_CHECK bool stream_attach(struct stream *stream, int fd);
void stream_detach(struct stream *stream);
/* Closes a socket so that its peer reads end of file. */
void vsock_hang_up(int fd);
/* Sends or keeps all of `data`. False if the guest has overrun its credit, or memory ran out. */
MUST_CHECK bool stream_write(struct stream *stream, struct iov_list data);
/* Returns how many bytes came. With none, `readable` is clear. */
uint32_t stream_read(struct stream *stream, struct iov_list into);
/* Notices the end of input without reading, for when the guest has given no credit. */
void stream_check_end(struct stream *stream);
MUST_CHECK bool stream_announce(struct stream *stream);
/* Passes a half-close by the guest on to the host. */
void stream_guest_shut(struct stream *stream, uint32_t flags);

/* device.c */

void vsock_dial(struct vsock *vsock, struct port_pair ports, uint32_t guest_window);

/* from_guest.c and to_guest.c */

void vsock_serve_transmit_queue(struct vsock *vsock);
void vsock_serve_receive_queue(struct vsock *vsock);
