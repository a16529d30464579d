/* Fields and frames, and what the agent does with requests that break their rules. */
#include <sys/socket.h>
#include <unistd.h>

#include "tests/unit/agent_harness.h"
#include "vmm/base/fd.h"

#define BYTES(text) ((struct slice){(const uint8_t *)(text), sizeof(text) - 1})

static void the_encoding_is_as_documented(void **state)
{
	static const char wire[] = "\x19\0\0\0\x12\0\x01\0"
				   "\x0a\0\x05\0\0\0true\0"
				   "\x0e\0\x08\0\0\0\x88\x13\0\0\0\0\0\0";
	SCOPED_BUF out = {0};
	size_t begun = frame_begin(&out, AGENT_EXEC);

	(void)state;
	put_str(&out, TAG_ARG, "true");
	put_str(&out, TAG_CWD, NULL);
	put_u64(&out, TAG_TIMEOUT_MS, 5000);
	frame_end(&out, begun);
	assert_int_equal(out.len, sizeof(wire) - 1);
	assert_memory_equal(out.data, wire, out.len);
}

static void fields_round_trip(void **state)
{
	SCOPED_BUF out = {0};
	struct slice value;

	(void)state;
	put_u64(&out, 1, UINT64_MAX);
	put_str(&out, 2, "first");

	size_t begun = put_begin(&out, 3);

	put_str(&out, 2, "nested");
	put_end(&out, begun);
	put_str(&out, 2, "");

	struct fields in = fields_of(buf_slice(&out)), nested = fields_of(get_bytes(&in, 3));
	struct slice rest = in.all;

	assert_true(get_u64(&in, 1) == UINT64_MAX);
	assert_int_equal(get_u64_or(&in, 9, 42), 42);
	assert_string_equal(get_str(&nested, 2), "nested");
	for (const char *const *expected = ARGV("first", ""); *expected; expected++) {
		assert_true(field_next_tagged(&rest, 2, &value));
		assert_string_equal(value_str(value), *expected);
	}
	assert_false(field_next_tagged(&rest, 2, &value));
	assert_false(in.bad || nested.bad);
}

static void malformed_fields_read_as_bad(void **state)
{
	const struct slice record = BYTES("\x01\0\x03\0\0\0hi\0");
	struct fields in;
	char small[2];

	(void)state;
	for (size_t len = 1; len < record.len; len++)
		assert_true(fields_of((struct slice){record.data, len}).bad);
	assert_true(fields_of(BYTES("\x01\0\xff\xff\xff\xff")).bad);
	assert_null(value_str(BYTES("")));
	assert_null(value_str(BYTES("no end")));
	assert_null(value_str(BYTES("two\0ends\0")));
	in = fields_of(record);
	assert_true(get_u64(&in, 1) == 0 && in.bad);
	in = fields_of(record);
	assert_true(!*get_str(&in, 2) && in.bad);
	in = fields_of(record);
	get_str_into(&in, 1, small, sizeof(small));
	assert_true(in.bad);
}

static void frames_are_bounded_and_versioned(void **state)
{
	const struct slice whole = BYTES("\x02\0\0\0\x81\0\x01\0hi");
	struct frame frame;

	(void)state;
	for (size_t len = 0; len < whole.len; len++)
		assert_int_equal(frame_peek((struct slice){whole.data, len}, 2, &frame), 0);
	assert_int_equal(frame_peek(whole, 2, &frame), whole.len);
	assert_int_equal(frame.type, AGENT_STDOUT);
	assert_memory_equal(frame.payload.data, "hi", 2);
	assert_int_equal(frame_peek(whole, 1, &frame), -EMSGSIZE);
	assert_int_equal(frame_peek(BYTES("\0\0\0\0\x81\0\x02\0"), 2, &frame), -EPROTONOSUPPORT);
}

static void frames_cross_a_socket(void **state)
{
	struct frame_fds sent = {1, {STDERR_FILENO}}, received;
	SCOPED_BUF storage = {0};
	struct frame frame;
	int ends[2];

	(void)state;
	assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
	assert_int_equal(frame_send_fds(ends[0], FRAME_OK, BYTES("hi"), &sent, 0), 0);
	assert_int_equal(frame_receive_fds(ends[1], &storage, 2, &frame, &received, 0), 0);
	assert_int_equal(frame.payload.len, 2);
	assert_int_equal(received.count, 1);
	frame_fds_close(&received);
	assert_int_equal(frame_receive(ends[1], &storage, 2, &frame, monotonic_ns()), -ETIMEDOUT);
	close(ends[0]);
	assert_int_equal(frame_receive(ends[1], &storage, 2, &frame, 0), -EPIPE);
	assert_int_equal(frame_send(ends[1], FRAME_OK, BYTES(""), 0), -EPIPE);
	close(ends[1]);
}

static struct agent_stream connect_raw(void)
{
	struct err err;

	return (struct agent_stream){.fd = harness.dialer.dial(NULL, &err), .silence_ms = 60000};
}

static void bad_requests_are_refused(void **state)
{
	const struct {
		uint16_t type;
		int error;
		struct slice payload;
	} cases[] = {
		{0x3e, ENOTSUP, BYTES("")},
		{AGENT_STDIN, ENOTSUP, BYTES("early")},
		{AGENT_HELLO, ENOTSUP, BYTES("\x03\0\0\0\0\0")},
		{AGENT_HELLO, ENOTSUP, BYTES("\xff\xff\0\0\0\0")},
		{AGENT_HELLO, EINVAL, BYTES("\x03\0\x09")},
		{AGENT_EXEC, EINVAL, BYTES("")},
		{AGENT_EXEC, EINVAL, BYTES("\x0a\0\x01\0\0\0x")},
		{AGENT_EXEC, EINVAL, BYTES("\x0a\0\x02\0\0\0x\0\x0b\0\x02\0\0\0x\0")},
		{AGENT_ATTACH, EINVAL, BYTES("\x14\0\x01\0\0\0\x01")},
		{AGENT_ATTACH, ESRCH, BYTES("\x14\0\x08\0\0\0\x01\0\0\0\0\0\0\0")},
		{AGENT_SIGNAL, EINVAL, BYTES("\x20\0\x08\0\0\0\xff\0\0\0\0\0\0\0")},
		{AGENT_READ, EINVAL, BYTES("")},
	};
	const struct slice headers[] = {BYTES("\0\0\0\0\x10\0\x02\0"),
					BYTES("\x01\0\x10\0\x10\0\x01\0")};
	struct agent_stream stream;

	(void)state;
	for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
		stream = connect_raw();
		harness_send(&stream, cases[i].type, cases[i].payload);
		harness_expect_error(&stream, cases[i].error);
	}
	for (size_t i = 0; i < ARRAY_LEN(headers); i++) {
		stream = connect_raw();
		assert_int_equal(fd_write_all(stream.fd, headers[i].data, headers[i].len), 0);
		harness_expect_error(&stream, i ? EMSGSIZE : EPROTONOSUPPORT);
	}
}

static void a_request_may_trickle_in(void **state)
{
	const struct slice hello = BYTES("\0\0\0\0\x10\0\x01\0");
	SCOPED_STREAM idle = connect_raw();
	SCOPED_STREAM stream = connect_raw();

	(void)state;
	for (size_t i = 0; i < hello.len; i++) {
		assert_int_equal(fd_write_all(stream.fd, hello.data + i, 1), 0);
		usleep(1000);
	}

	struct fields reply = harness_expect(&stream, FRAME_OK);

	assert_int_equal(get_u64(&reply, TAG_REVISION), AGENT_REVISION);
	assert_string_equal(get_str(&reply, TAG_VERSION), VMM_VERSION);
}

static void a_settled_agent_answers_and_goes_on_serving(void **state)
{
	(void)state;
	for (int round = 0; round < 2; round++) {
		SCOPED_BUF fields = {0};

		put_u64(&fields, TAG_SETTLE, 1);

		SCOPED_STREAM stream = harness_request(AGENT_HELLO, &fields);
		struct fields reply = harness_expect(&stream, FRAME_OK);

		assert_int_equal(get_u64(&reply, TAG_REVISION), AGENT_REVISION);
	}
}

static void a_stray_frame_detaches_the_command(void **state)
{
	struct buf fields = {0};
	struct err err;

	(void)state;
	put_str(&fields, TAG_ARG, "sleep");
	put_str(&fields, TAG_ARG, "600");

	struct agent_stream stream = harness_request(AGENT_EXEC, &fields);
	struct fields started = harness_expect(&stream, AGENT_STARTED);
	uint64_t number = get_u64(&started, TAG_COMMAND);

	harness_send(&stream, AGENT_DATA, BYTES("what"));
	harness_expect_error(&stream, EPROTO);
	assert_int_equal(exec_signal(&harness.dialer, number, 0, &err), 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_encoding_is_as_documented),
		cmocka_unit_test(fields_round_trip),
		cmocka_unit_test(malformed_fields_read_as_bad),
		cmocka_unit_test(frames_are_bounded_and_versioned),
		cmocka_unit_test(frames_cross_a_socket),
		AGENT_TEST(bad_requests_are_refused),
		AGENT_TEST(a_request_may_trickle_in),
		AGENT_TEST(a_settled_agent_answers_and_goes_on_serving),
		AGENT_TEST(a_stray_frame_detaches_the_command),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
