/* The agent's part in networking that needs no guest: dialling, and the shared environment. */
#include <arpa/inet.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "tests/unit/agent_harness.h"
#include "tests/unit/virtio_driver.h"
#include "vmm/base/fd.h"

static int bind_loopback(uint16_t *port)
{
	struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
	socklen_t len = sizeof(address);
	int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);

	assert_int_equal(bind(fd, (struct sockaddr *)&address, len), 0);
	assert_int_equal(getsockname(fd, (struct sockaddr *)&address, &len), 0);
	*port = ntohs(address.sin_port);
	return fd;
}

static struct agent_stream dial(uint64_t port)
{
	struct buf fields = {0};

	put_u64(&fields, TAG_PORT, port);
	return harness_request(AGENT_DIAL, &fields);
}

/* Returns the server's end. */
static int connect_through_agent(struct agent_stream *stream)
{
	uint16_t port;
	SCOPED_FD listener = bind_loopback(&port);

	assert_int_equal(listen(listener, 1), 0);
	*stream = dial(port);
	assert_int_equal(harness_expect(stream, FRAME_OK).all.len, 0);
	return accept4(listener, NULL, NULL, SOCK_CLOEXEC);
}

/* Writes until every buffer on the way is full, and returns how much that took. */
static size_t fill_up(int fd)
{
	uint8_t chunk[30011];
	size_t total = 0;

	for (ssize_t sent = 0; sent >= 0; sent = send(fd, chunk, sizeof(chunk), MSG_DONTWAIT)) {
		total += (size_t)sent;
		assert_true(total < 256 * MIB);
		fill_pattern(chunk, total, sizeof(chunk));
	}
	return total;
}

static void send_all_and_half_close(int from, int to)
{
	SCOPED_BUF got = {0};
	size_t len = fill_up(from);

	harness_assert_output((struct exec_options){.argv = SHELL("echo served")}, "served\n");
	shutdown(from, SHUT_WR);
	for (ssize_t part = 1; part > 0; got.len += (size_t)part) {
		assert_int_equal(fd_wait(to, POLLIN, 0), 0);
		part = read(to, buf_reserve(&got, MIB), MIB);
		assert_true(part >= 0);
	}
	assert_int_equal(got.len, len);
	assert_pattern(got.data, 0, len);
}

static void a_dial_relays_bulk_and_a_reply_after_either_half_close(void **state)
{
	(void)state;
	for (int server_first = 0; server_first < 2; server_first++) {
		SCOPED_STREAM stream = {.fd = -1};
		SCOPED_FD server = connect_through_agent(&stream);
		const int ends[] = {stream.fd, server};

		send_all_and_half_close(ends[server_first], ends[!server_first]);
		send_all_and_half_close(ends[!server_first], ends[server_first]);
	}
}

static void a_dial_is_reset_when_the_host_goes_and_the_server_stays(void **state)
{
	struct agent_stream stream;
	SCOPED_FD server = connect_through_agent(&stream);
	size_t children = harness_count_children();

	(void)state;
	agent_stream_close(&stream);
	EVENTUALLY(harness_count_children() < children);
	assert_int_equal(read(server, &(char){0}, 1), -1);
	assert_int_equal(errno, ECONNRESET);
}

static void a_dial_needs_a_valid_port(void **state)
{
	struct agent_stream stream = dial(UINT16_MAX + 1);

	(void)state;
	harness_expect_error(&stream, EINVAL);
	stream = harness_request(AGENT_DIAL, &(struct buf){0});
	harness_expect_error(&stream, EINVAL);
}

/* `tag` is one more field for the wake-up. */
static struct agent_stream wake(uint16_t tag, const char *shared)
{
	struct buf fields = {0};

	put_str(&fields, TAG_HOSTNAME, "box");
	put_u64(&fields, tag, 1);
	put_str(&fields, TAG_SHARED_ENV, shared);
	return harness_request(AGENT_WAKE, &fields);
}

static void assert_key_after(struct agent_stream waking, const char *expected)
{
	harness_expect(&waking, FRAME_OK);
	agent_stream_close(&waking);
	harness_assert_output((struct exec_options){.argv = SHELL("printf %s ${KEY-unset}")},
			      expected);
}

static void the_shared_environment_lasts_until_the_network_is_set_again(void **state)
{
	struct agent_stream stream = harness_request(AGENT_HELLO, &(struct buf){0});

	(void)state;
	assert_key_after(stream, "unset");
	EVENTUALLY(harness_count_children() == 1); /* the spare */
	assert_key_after(wake(TAG_NETWORK, "KEY=one"), "one");
	assert_key_after(wake(TAG_NO_HOOKS, NULL), "one");
	harness_assert_output(
		(struct exec_options){.argv = SHELL("echo $KEY"), .env = ARGV("KEY=own")}, "own\n");
	assert_key_after(wake(TAG_ENTROPY, NULL), "unset");
	stream = wake(TAG_NETWORK, "KEY");
	harness_expect_error(&stream, EINVAL);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		AGENT_TEST(a_dial_relays_bulk_and_a_reply_after_either_half_close),
		AGENT_TEST(a_dial_is_reset_when_the_host_goes_and_the_server_stays),
		AGENT_TEST(a_dial_needs_a_valid_port),
		AGENT_TEST(the_shared_environment_lasts_until_the_network_is_set_again),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
