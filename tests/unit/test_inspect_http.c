#include "tests/unit/inspect_checks.h"

#define HOST "Host: " PLAIN_SITE "\r\n"
#define GET "GET / HTTP/1.1\r\n" HOST
#define POST "POST / HTTP/1.1\r\n" HOST
#define CHUNKED POST "Transfer-Encoding: chunked\r\n\r\n"
#define DENIED "GET / HTTP/1.1\r\nHost: denied.test\r\n\r\n"

static const size_t steps[] = {1, 7, SIZE_MAX};

static void good_requests_pass_unchanged(void **state)
{
	static const char requests[] =
		GET "Empty:\r\nPadded: \t a b \r\n\r\n"
		    "GET /x HTTP/1.0\r\nhOsT:WWW.Allowed.Test.:8080 \r\n\r\n"
		    "GET http://" PLAIN_SITE ":80/x HTTP/1.1\r\n" HOST "\r\n"
		    "OPTIONS * HTTP/1.1\r\n" HOST "\r\n" POST
		    "Content-Length: 37\r\n\r\n" DENIED CHUNKED "25;a=b\r\n" DENIED
		    "\r\n1\r\n\n\r\n0\r\nDigest: x\r\n\r\n"
		    "GET / HTTP/1.1\r\nHost: " SECRET_SITE "\r\nKey: " KEY_PLACEHOLDER "\r\n\r\n";

	(void)state;
	for (size_t i = 0; i < ARRAY_LEN(steps); i++) {
		struct rig rig;

		rig_open(&rig, 80);
		rig.step = steps[i];
		assert_going(guest_says(requests));
		assert_string_equal(heard_by(server), requests);
		assert_int_equal(rig.admitted, 7);
		assert_false(state_now().is_incomplete || state_now().guest_is_raw);
		assert_going(guest_says(""));
		assert_true(state_now().done_with_server);
		assert_going(server_says(OK_RESPONSE));
		assert_string_equal(heard_by(guest), OK_RESPONSE);
		rig_close(&rig);
	}
}

/* The server hears only `passed`, and the rest too once it is released. */
static void check_unnamed(const char *passed, const char *held)
{
	SCOPED_BUF all = {0};

	buf_printf(&all, "%s%s", passed, held);
	for (size_t i = 0; i < ARRAY_LEN(steps); i++) {
		struct rig rig;

		rig_open(&rig, 80);
		rig.step = steps[i];
		if (rig_send(&rig, &rig.guest, buf_slice(&all)) != INSPECT_UNNAMED)
			fail_msg("not unnamed: %s", held);
		assert_string_equal(heard_by(server), passed);
		assert_going(rig_release(&rig));
		assert_string_equal(heard_by(server), (char *)all.data);
		assert_true(state_now().guest_is_raw && state_now().server_is_raw);
		rig_close(&rig);
	}
}

static void doubtful_heads_are_unnamed(void **state)
{
	static const char *const heads[] = {
		"\x01",
		"SSH",
		"PRI * HTTP/2.0\r\n",
		"GET /\r\n",
		"GET / HTTP/1.1\r\n\r\n",
		"GET / HTTP/1.1\r\nHost:\r\n\r\n",
		"GET  / HTTP/1.1\r\n" HOST "\r\n",
		"GET / HTTP/1.1\n",
		"CONNECT " PLAIN_SITE ":443 HTTP/1.1\r\n" HOST "\r\n",
		"GET http://denied.test/ HTTP/1.1\r\n" HOST "\r\n",
		"GET http://denied.test@" PLAIN_SITE "/ HTTP/1.1\r\n" HOST "\r\n",
		GET HOST "\r\n",
		GET "Host : denied.test\r\n\r\n",
		GET " .denied.test\r\n\r\n",
		GET "A:\r\n\tb\r\n\r\n",
		GET "A:\rHost: denied.test\r\n\r\n",
		GET "A: b\nHost: denied.test\r\n\r\n",
		GET "Connection: close, Host\r\n\r\n",
		POST "Content-Length: 1\r\nContent-Length: 1\r\n\r\n",
		POST "Content-Length: +1\r\n\r\n",
		POST "Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n",
		POST "Transfer-Encoding: identity, chunked\r\n\r\n",
		POST "Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked\r\n\r\n",
		"POST / HTTP/1.0\r\n" HOST "Transfer-Encoding: chunked\r\n\r\n",
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_LEN(heads); i++) {
		check_unnamed("", heads[i]);
		check_unnamed(GET "\r\n", heads[i]);
	}
}

static void oddly_spelled_hosts_are_unnamed(void **state)
{
	static const char *const hosts[] = {
		"192.0.2.1",
		"3221225985",
		"0xc0.0x201",
		"[2001:db8::1]:80",
		"www\u3002allowed.test",
		"www..allowed.test",
		PLAIN_SITE ":80@denied.test",
		"denied.test/" PLAIN_SITE,
		"denied.test," PLAIN_SITE,
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_LEN(hosts); i++) {
		SCOPED_BUF head = {0};

		buf_printf(&head, "GET / HTTP/1.1\r\nHost: %s\r\n\r\n", hosts[i]);
		check_unnamed("", (char *)head.data);
	}
}

static void doubtful_chunks_are_held(void **state)
{
	(void)state;
	check_unnamed(CHUNKED, "1\nx");
	check_unnamed(CHUNKED, "1 2\r\nx");
	check_unnamed(CHUNKED, "1;a\nb\r\nx");
	check_unnamed(CHUNKED "1\r\nx", "yz1\r\n");
	check_unnamed(CHUNKED, "0\r\nHost: denied.test\r\n\r\n");
	check_unnamed(CHUNKED, "0\r\nA: b\r\nContent-Length: 5\r\n\r\n");
}

static void a_head_is_bounded_and_must_end(void **state)
{
	SCOPED_BUF head = {0};
	struct rig rig;

	(void)state;
	buf_printf(&head, GET "A: %0*d\r\n\r\n", (int)(64 * KIB - strlen(GET "A: \r\n\r\n")), 0);
	rig_open(&rig, 80);
	assert_going(rig_send(&rig, &rig.guest, buf_slice(&head)));
	assert_going(guest_says(GET));
	assert_true(state_now().is_incomplete);
	assert_int_equal(guest_says(""), INSPECT_UNNAMED);
	assert_false(state_now().done_with_server);
	assert_int_equal(rig.server.heard.len, 64 * KIB);
	rig_close(&rig);

	head.len -= strlen("\r\n\r\n");
	buf_printf(&head, "0\r\n\r\n");
	check_unnamed("", (char *)head.data);
}

static void a_later_request_is_refused_after_earlier_answers(void **state)
{
	struct rig rig;

	(void)state;
	rig_open(&rig, 80);
	assert_going(guest_says(GET "\r\n" DENIED GET "\r\n"));
	assert_true(state_now().guest_must_wait);
	assert_int_equal(server_says(OK_RESPONSE), INSPECT_REFUSED);
	assert_string_equal(heard_by(server), GET "\r\n");
	assert_holds(heard_by(guest), OK_RESPONSE "HTTP/1.1 403 ");
	assert_holds(heard_by(guest), "Connection: close\r\n\r\nvmm: denied denied.test\n");

	size_t heard = rig.guest.heard.len;

	rig_refuse(&rig);
	rig_release(&rig);
	assert_int_equal(rig.guest.heard.len, heard);
	assert_string_equal(heard_by(server), GET "\r\n");
	rig_close(&rig);
}

static void only_http_gets_an_http_refusal(void **state)
{
	struct rig rig;

	(void)state;
	rig_open(&rig, 80);
	assert_int_equal(guest_says("GET / HTTP/1.0\r\n\r\n"), INSPECT_UNNAMED);
	rig_refuse(&rig);
	assert_holds(heard_by(guest), "vmm: the request has no Host\n");
	rig_close(&rig);

	rig_open(&rig, 22);
	assert_going(server_says("SSH-2.0-server\r\n"));
	assert_int_equal(guest_says("SSH-2.0-client\r\n"), INSPECT_UNNAMED);
	rig_refuse(&rig);
	assert_string_equal(heard_by(guest), "SSH-2.0-server\r\n");
	rig_close(&rig);
}

static void a_websocket_is_raw_only_after_its_own_101(void **state)
{
	SCOPED_BUF decoy = {0};
	struct rig rig;

	(void)state;
	buf_printf(&decoy, "HTTP/1.1 200 OK\r\nContent-Length: %zu\r\n\r\n",
		   strlen(SWITCH_RESPONSE));
	rig_open(&rig, 80);
	rig.step = 3;
	assert_going(guest_says("HEAD / HTTP/1.1\r\n" HOST "\r\n" GET "\r\n" GET WEBSOCKET_HEADERS
				"\r\n\x81 frame"));
	assert_going(server_says((char *)decoy.data));
	assert_going(server_says("HTTP/1.1 100 Continue\r\n\r\n"));
	assert_going(server_says((char *)decoy.data));
	assert_going(server_says(SWITCH_RESPONSE));
	assert_true(state_now().guest_must_wait);
	assert_null(strstr(heard_by(server), "frame"));
	assert_going(server_says(SWITCH_RESPONSE "\x81 reply"));
	assert_true(state_now().guest_is_raw && !state_now().guest_must_wait);
	assert_holds(heard_by(server), WEBSOCKET_HEADERS "\r\n\x81 frame");
	assert_holds(heard_by(guest), "\x81 reply");
	rig_close(&rig);
}

static void other_answers_leave_requests_checked(void **state)
{
	static const char *const cases[][2] = {
		{GET WEBSOCKET_HEADERS "\r\n" DENIED, OK_RESPONSE},
		{GET WEBSOCKET_HEADERS "\r\n" DENIED, "nonsense" SWITCH_RESPONSE},
		{GET WEBSOCKET_HEADERS "\r\n" DENIED, ""},
		{GET "\r\n" GET WEBSOCKET_HEADERS "\r\n" DENIED, SWITCH_RESPONSE},
		{GET "\r\n" DENIED, SWITCH_RESPONSE},
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
		struct rig rig;

		rig_open(&rig, 80);
		assert_going(guest_says(cases[i][0]));
		assert_int_equal(server_says(cases[i][1]), INSPECT_REFUSED);
		assert_null(strstr(heard_by(server), "denied"));
		rig_close(&rig);
	}
}

static void other_upgrades_are_stripped(void **state)
{
	struct rig rig;

	(void)state;
	rig_open(&rig, 80);
	assert_going(
		guest_says(GET "Connection: Upgrade\r\nUpgrade: h2c\r\nHTTP2-Settings:\r\n\r\n"));
	assert_string_equal(heard_by(server), GET "Connection: Upgrade\r\n\r\n");
	assert_false(state_now().guest_must_wait);
	rig_close(&rig);
}

static void a_deep_pipeline_waits_for_answers(void **state)
{
	struct rig rig;

	(void)state;
	rig_open(&rig, 80);
	for (int i = 0; i < 100; i++)
		assert_going(guest_says(GET "\r\n"));
	assert_true(state_now().guest_must_wait);
	for (int i = 0; i < 100; i++)
		assert_going(server_says(OK_RESPONSE));
	assert_false(state_now().guest_must_wait);
	assert_int_equal(rig.server.heard.len, 100 * strlen(GET "\r\n"));
	rig_close(&rig);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(good_requests_pass_unchanged),
		cmocka_unit_test(doubtful_heads_are_unnamed),
		cmocka_unit_test(oddly_spelled_hosts_are_unnamed),
		cmocka_unit_test(doubtful_chunks_are_held),
		cmocka_unit_test(a_head_is_bounded_and_must_end),
		cmocka_unit_test(a_later_request_is_refused_after_earlier_answers),
		cmocka_unit_test(only_http_gets_an_http_refusal),
		cmocka_unit_test(a_websocket_is_raw_only_after_its_own_101),
		cmocka_unit_test(other_answers_leave_requests_checked),
		cmocka_unit_test(other_upgrades_are_stripped),
		cmocka_unit_test(a_deep_pipeline_waits_for_answers),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
