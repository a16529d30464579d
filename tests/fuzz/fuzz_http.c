/* What a guest and a server say to each other, in the clear or inside TLS that is ended here. */
#include "tests/fuzz/fuzz.h"
#include "tests/unit/inspect_rig.h"

enum {
	STEP = 1,
	IN_TLS,
	FROM_GUEST, /* an empty one ends the stream */
	FROM_SERVER,
};

static bool holds_secret(struct slice bytes)
{
	return memmem(bytes.data, bytes.len, KEY_VALUE, strlen(KEY_VALUE));
}

/* What was passed on is clean: looked at again, it is admitted, and is left as it is. */
static void check_again(const struct rig *first)
{
	struct rig second;

	rig_open(&second, 80);
	rig_send(&second, &second.guest, buf_slice(&first->server.heard));
	check(second.result == INSPECT_GOING && !second.denied);
	check(!memcmp(second.server.heard.data, first->server.heard.data, second.server.heard.len));
	rig_close(&second);
}

static void converse(struct rig *rig, struct slice script)
{
	bool guest_ended = false, server_ended = false;

	for (struct field step; rig->result == INSPECT_GOING && field_next(&script, &step);) {
		bool *ended = step.tag == FROM_GUEST ? &guest_ended : &server_ended;

		if ((step.tag != FROM_GUEST && step.tag != FROM_SERVER) || *ended)
			continue;
		*ended = !step.value.len;
		rig_send(rig, step.tag == FROM_GUEST ? &rig->guest : &rig->server, step.value);
		check(rig->admitted || !rig->server.heard.len);
	}
}

void fuzz_one(struct slice input)
{
	struct fields in = fields_of(input);
	bool in_tls = has_field(&in, IN_TLS);
	struct rig rig;

	/* Coverage of comparisons can lead the search to the value itself. */
	if (in.bad || holds_secret(input))
		return;
	rig_open(&rig, 443);
	if (in_tls) {
		rig.guest.session = rig_client(SECRET_SITE);
		rig.server.session = rig_server(SECRET_SITE);
		check(rig_settle(&rig) == INSPECT_GOING);
	}
	rig.step = max_u64(get_u64_or(&in, STEP, SIZE_MAX), 1);
	converse(&rig, input);
	if (!in_tls && rig.server.heard.len && !inspect_state(rig.inspector).guest_is_raw)
		check_again(&rig);
	rig_refuse(&rig);
	check(!holds_secret(buf_slice(&rig.guest.heard)));
	check(!holds_secret(slice_of_str(rig.err.text)));
	check(in_tls || !holds_secret(buf_slice(&rig.server.heard)));
	rig_close(&rig);
}

#define HOST " HTTP/1.1\r\nHost: " SECRET_SITE "\r\n"

void fuzz_seeds(void)
{
	static const char *const exchanges[][2] = {
		{"GET http://" SECRET_SITE "/" HOST "Key: " KEY_PLACEHOLDER "\r\nEmpty:\r\n\r\n",
		 "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"},
		{"HEAD /" HOST
		 "Authorization: Basic dTp2bW0tc2VjcmV0LktFWS5wbGFjZWhvbGRlcg==\r\n\r\n",
		 "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n"},
		{"PUT /" HOST "Upgrade: h2c\r\nContent-Length: 2\r\n\r\nhi",
		 "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 204 Done\r\n\r\n"},
		{"POST /" HOST "Transfer-Encoding: chunked\r\n\r\n2;a\r\nhi\r\n0\r\nA: b\r\n\r\n",
		 "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n"},
		{"GET /" HOST "Connection: upgrade\r\nUpgrade: websocket\r\n\r\n",
		 "HTTP/1.1 101 Go\r\n\r\nframe"},
	};
	const char *denied = "GET / HTTP/1.1\r\nHost: denied.test\r\n\r\n";
	struct buf seed = {0};

	for (size_t i = 0; i < 2 * ARRAY_LEN(exchanges); i++) {
		const char *const *exchange = exchanges[i / 2];

		put_u64(&seed, STEP, i * i + 1);
		if (i % 2)
			put_u64(&seed, IN_TLS, 1);
		put_bytes(&seed, FROM_GUEST, exchange[0], strlen(exchange[0]));
		put_bytes(&seed, FROM_GUEST, denied, strlen(denied));
		put_bytes(&seed, FROM_SERVER, exchange[1], strlen(exchange[1]));
		seed_add(&seed);
	}
}
