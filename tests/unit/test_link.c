/* Bulk through one of the keeper's links, where it takes a pipe in place of a buffer. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "guest/protocol.h"
#include "vmm/base/fd.h"
#include "vmm/keeper/link.h"

static unsigned short generator[3] = {1, 2, 3};
static uint8_t noise[AGENT_MAX_PAYLOAD];

static struct link *relay;
static int client, guest;
static bool has_piped;

static size_t up_to(size_t most)
{
	return 1 + (size_t)nrand48(generator) % most;
}

/* Returns whether there was anything to do. */
static bool serve(void)
{
	struct pollfd watch[2];

	link_watch(relay, watch);
	if (relay->state == LINK_DONE || poll(watch, 2, 0) <= 0)
		return false;
	link_service(relay, watch);
	has_piped |= relay->to_client.has_pipe || relay->to_guest.has_pipe;
	return true;
}

static bool receive(int fd, struct buf *into, size_t most)
{
	ssize_t n = recv(fd, buf_reserve(into, most), most, 0);

	into->len += n > 0 ? (size_t)n : 0;
	return n > 0;
}

static void connect_link(enum link_state state)
{
	int near[2], far[2];
	SCOPED_BUF request = {0};

	assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, near), 0);
	assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, far), 0);
	client = near[0];
	guest = far[0];
	relay = link_create(near[1]);
	assert_int_equal(frame_send(client, AGENT_EXEC, slice_of_str(""), 0), 0);
	serve();
	link_connect(relay, far[1], state);
	receive(guest, &request, KIB);
	has_piped = false;
}

static void disconnect(void)
{
	link_destroy(relay);
	fd_close(&client);
	fd_close(&guest);
}

/* Writes and reads in pieces of up to `piece` bytes, until nothing moves. */
static void pass(struct slice data, int from, int to, size_t piece, struct buf *received)
{
	for (bool moved = true; moved || data.len;) {
		ssize_t n =
			data.len ? send(from, data.data, min_u64(data.len, up_to(piece)), 0) : 0;

		if (n > 0)
			data = (struct slice){data.data + n, data.len - (size_t)n};
		moved = serve();
		moved |= receive(to, received, up_to(piece));
	}
}

static void check_passing(enum link_state state, bool inward, size_t piece)
{
	SCOPED_BUF sent = {0};
	SCOPED_BUF received = {0};
	size_t payload = 0;

	for (size_t i = 0; i < 40; i++) {
		size_t len = i == 20 ? sizeof(noise) : up_to(i % 3 ? 100 * KIB : 300);

		frame_put(&sent, AGENT_DATA, (struct slice){noise + sizeof(noise) - len, len});
		payload += len;
	}
	connect_link(state);
	pass(buf_slice(&sent), inward ? client : guest, inward ? guest : client, piece, &received);
	assert_int_equal(received.len, sent.len);
	assert_int_equal(memcmp(received.data, sent.data, sent.len), 0);
	assert_int_equal(inward ? relay->tally.bytes_in : relay->tally.bytes_out,
			 state == LINK_RAW ? sent.len : payload);
	assert_true(has_piped || (state == LINK_RAW && piece < 64 * KIB));
	disconnect();
}

static void bytes_arrive_in_order_and_are_counted(void **state)
{
	(void)state;
	for (size_t piece = 2 * KIB; piece <= 512 * KIB; piece *= 4) {
		for (int inward = 0; inward < 2; inward++) {
			check_passing(LINK_FRAMES, inward, piece);
			check_passing(LINK_RAW, inward, piece);
		}
	}
}

/* The guest sends a frame but for `withheld` bytes, to a client whose socket is full. */
static void check_ending(size_t withheld)
{
	size_t filling = 0;
	SCOPED_BUF sent = {0};
	SCOPED_BUF received = {0};
	struct frame last;

	connect_link(LINK_FRAMES);
	frame_put(&sent, AGENT_STDOUT, (struct slice){noise, AGENT_CHUNK_BYTES});
	for (ssize_t n; (n = send(relay->client, noise, sizeof(noise), 0)) > 0;)
		filling += (size_t)n;
	assert_int_equal(fd_write_all(guest, sent.data, sent.len - withheld), 0);
	while (serve())
		continue;
	assert_int_not_equal(relay->to_client.piped, 0);
	link_fail(relay, EIO, "the end");
	pass((struct slice){0}, guest, client, 64 * KIB, &received);
	buf_consume(&received, filling);

	size_t whole = withheld ? 0 : sent.len;
	struct slice rest = {received.data + whole, received.len - whole};

	assert_true(received.len > whole);
	assert_int_equal(memcmp(received.data, sent.data, whole), 0);
	assert_int_equal(frame_peek(rest, KIB, &last), rest.len);
	assert_int_equal(last.type, FRAME_ERROR);
	assert_int_equal(relay->state, LINK_DONE);
	disconnect();
}

static void an_error_follows_a_whole_frame_and_replaces_a_part_of_one(void **state)
{
	(void)state;
	check_ending(0);
	check_ending(1);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(bytes_arrive_in_order_and_are_counted),
		cmocka_unit_test(an_error_follows_a_whole_frame_and_replaces_a_part_of_one),
	};

	signal(SIGPIPE, SIG_IGN);
	for (size_t i = 0; i < sizeof(noise); i++)
		noise[i] = (uint8_t)nrand48(generator);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
