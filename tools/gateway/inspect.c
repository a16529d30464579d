#include "tools/gateway/inspect.h"

#include <ctype.h>

#include "tools/gateway/hello.h"
#include "tools/gateway/http.h"
#include "tools/gateway/tls.h"

enum mode {
	MODE_UNDECIDED,
	MODE_OTHER,
	MODE_HELLO,
	MODE_HTTP,
	MODE_BRIDGE,
	MODE_RAW,
};

struct inspector {
	enum mode mode;
	enum inspect_result result;
	bool guest_ended, server_ended, server_spoke;
	struct buf held; /* in MODE_OTHER and MODE_HELLO */
	struct secret_scope scope;
	struct hello hello;
	struct http_filter http;
	struct tls_bridge bridge;
};

struct inspector *inspect_create(struct secrets *secrets, uint16_t port, inspect_admit_fn *admit,
				 void *context)
{
	struct inspector *inspector = calloc(1, sizeof(*inspector));

	if (!inspector)
		return NULL;
	inspector->scope = (struct secret_scope){.secrets = secrets, .port = port};
	http_init(&inspector->http, admit, context);
	return inspector;
}

void inspect_destroy(struct inspector *inspector)
{
	if (!inspector)
		return;
	tls_bridge_free(&inspector->bridge);
	http_free(&inspector->http);
	hello_free(&inspector->hello);
	buf_free(&inspector->held);
	free(inspector);
}

static bool is_over(const struct inspector *inspector)
{
	return inspector->result == INSPECT_REFUSED || inspector->result == INSPECT_FAILED;
}

void inspect_release(struct inspector *inspector, struct inspect_output out)
{
	if (inspector->mode == MODE_BRIDGE || is_over(inspector))
		return;
	buf_append(out.to_server, inspector->held.data, inspector->held.len);
	buf_free(&inspector->held);
	hello_free(&inspector->hello);
	http_release(&inspector->http, out.to_server);
	inspector->mode = MODE_RAW;
	inspector->result = INSPECT_GOING;
}

void inspect_refuse(struct inspector *inspector, struct inspect_output out)
{
	static const uint8_t access_denied[] = {SSL3_RT_ALERT,        3, 3, 0, 2, SSL3_AL_FATAL,
						TLS1_AD_ACCESS_DENIED};

	if (is_over(inspector))
		return;
	if (inspector->mode == MODE_BRIDGE)
		tls_bridge_refuse(&inspector->bridge, out.to_guest);
	else if (inspector->mode == MODE_HTTP)
		http_write_refusal(&inspector->http, out.to_guest);
	else if (inspector->mode == MODE_HELLO && !inspector->server_spoke)
		buf_append(out.to_guest, access_denied, sizeof(access_denied));
	inspector->result = INSPECT_REFUSED;
}

static enum inspect_result start_bridge(struct inspector *inspector, struct inspect_output out,
					struct err *err)
{
	SCOPED_BUF hello = inspector->held;

	inspector->held = (struct buf){0};
	if (inspector->server_spoke) {
		err_format(err, 0, "%s spoke or hung up before TLS began",
			   inspector->scope.host.text);
		return INSPECT_FAILED;
	}
	inspector->http.scope = &inspector->scope;
	if (tls_bridge_start(&inspector->bridge, &inspector->http, err))
		return INSPECT_FAILED;
	inspector->mode = MODE_BRIDGE;
	return tls_bridge_feed(&inspector->bridge, &inspector->bridge.guest, buf_slice(&hello), out,
			       err);
}

static enum inspect_result read_hello(struct inspector *inspector, struct slice bytes,
				      struct inspect_output out, struct err *err)
{
	struct secret_scope *scope = &inspector->scope;

	if (!bytes.len || inspector->result == INSPECT_UNNAMED)
		return INSPECT_UNNAMED;

	enum hello_verdict verdict =
		hello_read(&inspector->hello, secrets_tls_context(scope->secrets), bytes);

	if (verdict == HELLO_INCOMPLETE)
		return INSPECT_GOING;
	hello_free(&inspector->hello);
	if (verdict == HELLO_UNNAMED)
		return INSPECT_UNNAMED;
	scope->host = inspector->hello.name;
	if (!inspector->http.admit(inspector->http.context, scope->host.text))
		return INSPECT_REFUSED;
	if (secrets_apply(scope))
		return start_bridge(inspector, out, err);
	inspect_release(inspector, out);
	return INSPECT_GOING;
}

static enum inspect_result plain_http_result(struct inspector *inspector, struct err *err)
{
	enum inspect_result result = http_result(&inspector->http);

	if (inspector->http.is_raw)
		inspector->mode = MODE_RAW;
	if (result == INSPECT_FAILED)
		*err = inspector->http.why;
	return result;
}

static enum inspect_result out_of_memory(struct err *err)
{
	err_format(err, ENOMEM, "cannot hold a connection's bytes");
	return INSPECT_FAILED;
}

static enum inspect_result conclude(struct inspector *inspector, enum inspect_result result,
				    struct inspect_output out, struct err *err)
{
	if (out.to_server->failed || out.to_guest->failed)
		result = out_of_memory(err);
	if (result == INSPECT_REFUSED || result == INSPECT_FAILED)
		inspect_refuse(inspector, out);
	inspector->result = result;
	return result;
}

static enum inspect_result repeat_result(const struct inspector *inspector, struct err *err)
{
	err_format(err, 0, "the connection has already been ended");
	return inspector->result;
}

static enum mode mode_for(uint8_t first_byte)
{
	if (first_byte == HELLO_FIRST_BYTE)
		return MODE_HELLO;
	return isupper(first_byte) ? MODE_HTTP : MODE_OTHER;
}

enum inspect_result inspect_from_guest(struct inspector *inspector, struct slice bytes,
				       struct inspect_output out, struct err *err)
{
	enum inspect_result result = INSPECT_GOING;

	if (is_over(inspector))
		return repeat_result(inspector, err);
	inspector->guest_ended |= !bytes.len;
	if (inspector->mode == MODE_UNDECIDED && bytes.len)
		inspector->mode = mode_for(bytes.data[0]);
	switch (inspector->mode) {
	case MODE_UNDECIDED:
		break;
	case MODE_OTHER:
	case MODE_HELLO:
		buf_append(&inspector->held, bytes.data, bytes.len);
		if (inspector->held.failed)
			result = out_of_memory(err);
		else if (inspector->mode == MODE_HELLO)
			result = read_hello(inspector, bytes, out, err);
		else
			result = INSPECT_UNNAMED;
		break;
	case MODE_HTTP:
		http_from_guest(&inspector->http, bytes, out.to_server);
		result = plain_http_result(inspector, err);
		break;
	case MODE_BRIDGE:
		result = tls_bridge_feed(&inspector->bridge, &inspector->bridge.guest, bytes, out,
					 err);
		break;
	case MODE_RAW:
		buf_append(out.to_server, bytes.data, bytes.len);
		break;
	}
	return conclude(inspector, result, out, err);
}

enum inspect_result inspect_from_server(struct inspector *inspector, struct slice bytes,
					struct inspect_output out, struct err *err)
{
	enum inspect_result result = inspector->result;

	if (is_over(inspector))
		return repeat_result(inspector, err);
	inspector->server_spoke = true;
	inspector->server_ended |= !bytes.len;
	if (inspector->mode == MODE_BRIDGE) {
		result = tls_bridge_feed(&inspector->bridge, &inspector->bridge.server, bytes, out,
					 err);
		return conclude(inspector, result, out, err);
	}
	buf_append(out.to_guest, bytes.data, bytes.len);
	if (inspector->mode == MODE_UNDECIDED || inspector->mode == MODE_HTTP) {
		http_watch_server(&inspector->http, bytes, out.to_server);
		result = plain_http_result(inspector, err);
	}
	return conclude(inspector, result, out, err);
}

struct inspect_state inspect_state(const struct inspector *inspector)
{
	const struct http_filter *http = &inspector->http;
	struct inspect_state state = {
		.guest_is_raw = inspector->mode == MODE_RAW,
		.server_is_raw = inspector->mode == MODE_RAW,
		.is_incomplete = inspector->mode == MODE_HELLO,
		.done_with_server = inspector->guest_ended && !inspector->held.len,
		.done_with_guest = inspector->server_ended,
	};

	if (inspector->mode == MODE_BRIDGE) {
		state = tls_bridge_state(&inspector->bridge);
	} else if (inspector->mode == MODE_HTTP) {
		state.guest_must_wait = http_must_wait(http);
		state.is_incomplete = http_is_incomplete(http);
		state.done_with_server = http_is_done_with_server(http);
	}
	if (inspector->result != INSPECT_GOING)
		state.guest_must_wait = state.is_incomplete = false;
	if (is_over(inspector))
		state.done_with_server = state.done_with_guest = true;
	state.secrets_used = inspector->scope.used;
	return state;
}
