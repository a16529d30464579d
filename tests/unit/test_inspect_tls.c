#include <sys/mman.h>
#include <unistd.h>

#include "tests/unit/inspect_checks.h"
#include "tools/gateway/authority.h"
#include "tools/gateway/tls_roots.h"
#include "tools/gateway/tls_util.h"
#include "vmm/base/fd.h"
#include "vmm/net/settings.h"

#define GET "GET / HTTP/1.1\r\nHost: " SECRET_SITE "\r\n"
#define WITH_KEY GET "Key: " KEY_PLACEHOLDER "\r\n\r\n"

static struct rig rig;

static int set_up(void **state)
{
	(void)state;
	rig_configure_default();
	rig_open(&rig, 443);
	return 0;
}

static int tear_down(void **state)
{
	(void)state;
	rig_close(&rig);
	return 0;
}

static void reopen(void)
{
	rig_close(&rig);
	rig_open(&rig, 443);
}

static void connect_to(const char *certified_name)
{
	reopen();
	rig.guest.session = rig_client(SECRET_SITE);
	rig.server.session = rig_server(certified_name);
	assert_going(rig_settle(&rig));
	assert_true(SSL_is_init_finished(rig.guest.session));
}

static void assert_failed(const char *status, const char *why)
{
	assert_int_equal(rig.result, INSPECT_FAILED);
	assert_holds(rig.err.text, why);
	assert_holds(heard_by(guest), status);
	assert_holds(heard_by(guest), why);
	assert_int_equal(rig.guest.last_error, SSL_ERROR_ZERO_RETURN);
	assert_string_equal(heard_by(server), "");
	assert_int_equal(state_now().secrets_used, 0);
}

static void check_hello(struct slice hello, size_t step, enum inspect_result expected)
{
	reopen();
	rig.step = step;
	assert_int_equal(rig_send(&rig, &rig.guest, hello), expected);
	assert_int_equal(rig.server.heard.len, expected == INSPECT_GOING ? hello.len : 0);
	assert_int_equal(state_now().guest_is_raw, expected == INSPECT_GOING);
	if (expected == INSPECT_REFUSED)
		assert_memory_equal(heard_by(guest), "\x15\3\3\0\2\2\x31", 7);
	if (expected == INSPECT_UNNAMED)
		assert_going(rig_release(&rig));
	if (expected != INSPECT_REFUSED)
		assert_memory_equal(heard_by(server), hello.data, hello.len);
}

static void a_long_hello_gets_one_verdict_however_it_is_split(void **state)
{
	static const size_t records[] = {2, 1000, 16384}, steps[] = {1, 1460, SIZE_MAX};

	(void)state;
	for (size_t i = 0; i < ARRAY_LEN(records); i++) {
		SCOPED_BUF allowed = {0};
		SCOPED_BUF denied = {0};

		rig_hello(&allowed, "WWW.allowed.test.", 16 * KIB, records[i]);
		rig_hello(&denied, "denied.test", 16 * KIB, records[i]);
		for (size_t j = 0; j < ARRAY_LEN(steps); j++) {
			check_hello(buf_slice(&allowed), steps[j], INSPECT_GOING);
			check_hello(buf_slice(&denied), steps[j], INSPECT_REFUSED);
		}
	}
}

static void hellos_that_name_no_host(void **state)
{
	static const char *const names[] = {NULL, "192.0.2.1", "0xc0000201", "a b.allowed.test"};
	SCOPED_BUF hello = {0};

	(void)state;
	for (size_t i = 0; i < ARRAY_LEN(names); i++, hello.len = 0) {
		rig_hello(&hello, names[i], 0, 16384);
		check_hello(buf_slice(&hello), SIZE_MAX, INSPECT_UNNAMED);
	}
	rig_hello(&hello, PLAIN_SITE "#.denied.test", 0, 16384);
	((char *)memmem(hello.data, hello.len, "#.denied", 8))[0] = '\0';
	check_hello(buf_slice(&hello), SIZE_MAX, INSPECT_UNNAMED);

	hello.len = 0;
	rig_hello(&hello, PLAIN_SITE, 60 * KIB, 50);
	check_hello(buf_slice(&hello), SIZE_MAX, INSPECT_UNNAMED);
	check_hello(slice_of_str("\x16x"), 1, INSPECT_UNNAMED);

	reopen();
	assert_going(rig_send(&rig, &rig.guest, (struct slice){hello.data, 2000}));
	assert_true(state_now().is_incomplete);
	assert_int_equal(guest_says(""), INSPECT_UNNAMED);
	assert_int_equal(rig.server.heard.len + rig.admitted, 0);
}

static void placeholders_are_swapped_in_header_values_only(void **state)
{
#define REQUEST(key, basic)                                                                        \
	"POST /" KEY_PLACEHOLDER " HTTP/1.1\r\nHost: " SECRET_SITE ":443\r\n"                      \
	"Authorization: Bearer " key "\r\nEmpty:\r\n" KEY_PLACEHOLDER ": vmm-secret." key key      \
	"\r\nOther: vmm-secret.OTHER.placeholder\r\nAuthorization: Basic " basic "\r\n"            \
	"Authorization: basic  dTpw\r\nContent-Length: 26\r\n\r\n" KEY_PLACEHOLDER
	static const int versions[] = {TLS1_2_VERSION, TLS1_3_VERSION};

	(void)state;
	for (size_t i = 0; i < ARRAY_LEN(versions); i++) {
		const uint8_t *protocol;
		unsigned len;

		reopen();
		rig.step = i ? 1 : SIZE_MAX;
		rig.guest.session = rig_client(SECRET_SITE);
		rig.server.session = rig_server(SECRET_SITE);
		SSL_set_max_proto_version(rig.guest.session, versions[i]);
		SSL_set_max_proto_version(rig.server.session, versions[i]);
		SSL_set_alpn_protos(rig.guest.session, (const uint8_t *)"\2h2\10http/1.1", 12);
		assert_going(rig_settle(&rig));
		SSL_get0_alpn_selected(rig.guest.session, &protocol, &len);
		assert_int_equal(len, strlen("http/1.1"));
		/* Both are "u:" and then the key. */
		assert_going(guest_says(
			REQUEST(KEY_PLACEHOLDER, "dTp2bW0tc2VjcmV0LktFWS5wbGFjZWhvbGRlcg==")));
		assert_string_equal(heard_by(server),
				    REQUEST(KEY_VALUE, "dTpzay0wZjNhOWM3MWQyZTg0YjY1"));
		assert_int_equal(state_now().secrets_used, 4);
		assert_going(server_says(OK_RESPONSE));
		assert_string_equal(heard_by(guest), OK_RESPONSE);
	}
}

static void trace_gets_no_secret(void **state)
{
	const char *trace =
		"TRACE / HTTP/1.1\r\nHost: " SECRET_SITE "\r\nKey: " KEY_PLACEHOLDER "\r\n\r\n";

	(void)state;
	connect_to(SECRET_SITE);
	assert_going(guest_says(trace));
	assert_string_equal(heard_by(server), trace);
}

static void rotation_is_live_and_a_bad_change_does_nothing(void **state)
{
	struct err err;

	(void)state;
	connect_to(SECRET_SITE);
	assert_int_equal(rig_configure("*.allowed.test:443", "second", NULL, &err), 0);
	assert_int_equal(rig_configure(SECRET_SITE, "third\r\nA: b", NULL, &err), -EINVAL);
	assert_holds(err.text, "--secret KEY");
	assert_null(strstr(err.text, "third"));
	assert_int_equal(rig_configure(SECRET_SITE, "fourth", "no PEM", &err), -EINVAL);
	assert_holds(err.text, "no certificate");
	assert_going(guest_says(WITH_KEY));
	assert_string_equal(heard_by(server), GET "Key: second\r\n\r\n");
}

static void another_port_is_not_ended_here(void **state)
{
	SCOPED_BUF hello = {0};
	struct err err;

	(void)state;
	assert_int_equal(rig_configure(SECRET_SITE ":8443", KEY_VALUE, NULL, &err), 0);
	rig_hello(&hello, SECRET_SITE, 0, 16384);
	check_hello(buf_slice(&hello), SIZE_MAX, INSPECT_GOING);
}

static void requests_that_cannot_be_served_say_why(void **state)
{
	SCOPED_BUF text = {0};
	struct err err;

	(void)state;
	connect_to(SECRET_SITE);
	guest_says("GET / HTTP/1.1\r\nHost: " OTHER_SITE "\r\nKey: " KEY_PLACEHOLDER "\r\n\r\n");
	assert_failed(" 403 ", "is for " OTHER_SITE);

	connect_to(SECRET_SITE);
	guest_says("PRI * HTTP/2.0\r\n\r\n");
	assert_failed(" 403 ", "not HTTP/1");

	/* A secret with no grant keeps its value, until the settings drop it. */
	assert_int_equal(rig_configure(SECRET_SITE, NULL, NULL, &err), 0);
	assert_int_equal(secrets_configure(rig_secrets(), slice_of_str(""), slice_of_str(""), &err),
			 0);
	assert_int_equal(rig_configure(SECRET_SITE, NULL, NULL, &err), 0);
	connect_to(SECRET_SITE);
	guest_says(WITH_KEY);
	assert_failed(" 502 ", "KEY has no value");

	buf_printf(&text, "%0*d", (int)NET_SECRET_MAX_BYTES, 0);
	assert_int_equal(rig_configure(SECRET_SITE, (char *)text.data, NULL, &err), 0);
	text.len = 0;
	for (int i = 0; i < 1000; i++)
		buf_printf(&text, "%sKey: " KEY_PLACEHOLDER "\r\n", i ? "" : GET);
	connect_to(SECRET_SITE);
	guest_says((char *)text.data);
	guest_says("\r\n");
	assert_failed(" 431 ", "too long");
}

static void an_unverified_server_hears_nothing(void **state)
{
	SCOPED_BUF stranger = {0};
	struct err err;

	(void)state;
	connect_to(OTHER_SITE);
	guest_says(WITH_KEY);
	assert_failed(" 502 ", "hostname mismatch");

	assert_int_equal(authority_generate(&stranger, &err), 0);
	buf_append(&stranger, "", 1);
	assert_int_equal(rig_configure(SECRET_SITE, KEY_VALUE, (char *)stranger.data, &err), 0);
	connect_to(SECRET_SITE);
	guest_says(WITH_KEY);
	assert_failed(" 502 ", "--ca");
}

static void a_request_waits_for_a_slow_server(void **state)
{
	(void)state;
	rig.guest.session = rig_client(SECRET_SITE);
	assert_going(rig_settle(&rig));
	assert_true(state_now().guest_must_wait);

	size_t hello_len = rig.server.heard.len;

	assert_going(guest_says(WITH_KEY));
	assert_int_equal(rig.server.heard.len, hello_len);
	rig.server.session = rig_server(SECRET_SITE);
	assert_true(tls_feed(rig.server.session, buf_slice(&rig.server.heard)));
	rig.server.heard.len = 0;
	assert_going(rig_settle(&rig));
	assert_string_equal(heard_by(server), GET "Key: " KEY_VALUE "\r\n\r\n");
}

static void a_server_that_hangs_up_early_gives_502(void **state)
{
	(void)state;
	rig.guest.session = rig_client(SECRET_SITE);
	assert_going(rig_settle(&rig));
	assert_going(server_says(""));
	assert_int_equal(guest_says(WITH_KEY), INSPECT_FAILED);
	assert_holds(heard_by(guest), "closed the connection");
}

static void a_guest_that_offers_only_http2_fails(void **state)
{
	(void)state;
	rig.guest.session = rig_client(SECRET_SITE);
	SSL_set_alpn_protos(rig.guest.session, (const uint8_t *)"\2h2", 3);
	assert_int_equal(rig_settle(&rig), INSPECT_FAILED);
	assert_holds(rig.err.text, "application protocol");
}

static void hang_up(struct peer *from, const struct peer *to, bool is_clean)
{
	if (is_clean)
		SSL_shutdown(from->session);
	assert_going(is_clean ? rig_settle(&rig) : rig_send(&rig, from, slice_of_str("")));
	assert_int_equal(to->last_error, is_clean ? SSL_ERROR_ZERO_RETURN : SSL_ERROR_WANT_READ);
}

static void each_way_closes_alone_and_truncation_shows(void **state)
{
	(void)state;
	for (int is_clean = 0; is_clean <= 1; is_clean++) {
		connect_to(SECRET_SITE);
		assert_going(guest_says(WITH_KEY));
		hang_up(&rig.guest, &rig.server, is_clean);
		assert_true(state_now().done_with_server && !state_now().done_with_guest);
		assert_going(server_says(OK_RESPONSE));
		assert_string_equal(heard_by(guest), OK_RESPONSE);
		hang_up(&rig.server, &rig.guest, is_clean);
		assert_true(state_now().done_with_guest);

		connect_to(SECRET_SITE);
		hang_up(&rig.server, &rig.guest, is_clean);
		assert_true(state_now().done_with_guest && !state_now().done_with_server);
		assert_going(guest_says(GET "\r\n"));
		assert_string_equal(heard_by(server), GET "\r\n");
	}
}

static void a_websocket_has_secrets_only_in_its_request(void **state)
{
	(void)state;
	connect_to(SECRET_SITE);
	assert_going(guest_says(GET WEBSOCKET_HEADERS "Key: " KEY_PLACEHOLDER "\r\n\r\nearly"));
	assert_going(guest_says(WITH_KEY));
	assert_null(strstr(heard_by(server), "early"));
	assert_going(server_says(SWITCH_RESPONSE "frame"));
	assert_holds(heard_by(server), KEY_VALUE "\r\n\r\nearly" WITH_KEY);
	assert_string_equal(heard_by(guest), SWITCH_RESPONSE "frame");
	assert_false(state_now().guest_is_raw || state_now().server_is_raw);
}

static void the_hosts_roots_are_read_after_their_path_is_gone(void **state)
{
	SCOPED_FD bundle = memfd_create("bundle", MFD_CLOEXEC);
	const char *damaged = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n";
	struct roots roots;
	struct err err;
	char path[64];

	(void)state;
	assert_true(dprintf(bundle, "%s%s", damaged, rig_server_authority()) > 0);
	snprintf(path, sizeof(path), "/proc/self/fd/%d", bundle);
	assert_int_equal(setenv("SSL_CERT_FILE", path, 1), 0);
	roots_open(&roots);
	fd_close(&bundle);
	assert_int_equal(sk_X509_OBJECT_num(X509_STORE_get0_objects(roots_store(&roots))), 1);
	assert_int_equal(roots_set_added(&roots, damaged, &err), -EINVAL);
	assert_holds(err.text, "damaged");
	roots_close(&roots);
}

#define rig_test(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(a_long_hello_gets_one_verdict_however_it_is_split),
		rig_test(hellos_that_name_no_host),
		rig_test(placeholders_are_swapped_in_header_values_only),
		rig_test(trace_gets_no_secret),
		rig_test(rotation_is_live_and_a_bad_change_does_nothing),
		rig_test(another_port_is_not_ended_here),
		rig_test(requests_that_cannot_be_served_say_why),
		rig_test(an_unverified_server_hears_nothing),
		rig_test(a_request_waits_for_a_slow_server),
		rig_test(a_server_that_hangs_up_early_gives_502),
		rig_test(a_guest_that_offers_only_http2_fails),
		rig_test(each_way_closes_alone_and_truncation_shows),
		rig_test(a_websocket_has_secrets_only_in_its_request),
		rig_test(the_hosts_roots_are_read_after_their_path_is_gone),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
