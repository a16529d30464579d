#include "tools/image/http.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

#include "tools/image/origin.h"
#include "vmm/base/deadline.h"
#include "vmm/base/fd.h"

#define MAX_REDIRECTS 10
#define MAX_ATTEMPTS 5
#define FIRST_BACK_OFF_MS 250
#define MAX_RETRY_AFTER_S 30
#define NAP_US 10000
/* A transfer that gains less than this in so long has stalled. One that gains it starts afresh. */
#define PROGRESS_BYTES (16 * KIB)
#define STALL_MS 30000
#define MAX_HEADER_BYTES (256 * KIB)

/* One request and its answer. */
struct exchange {
	struct http_client *client;
	struct http_body *body;
	struct http_reply *reply;
	struct origin origin;
	uint64_t range_start; /* of a partial answer */
	uint64_t header_bytes, progress_mark, stall_deadline;
	bool body_began;
	int failure; /* why a callback gave up */
};

int http_client_init(struct http_client *client, struct err *err)
{
	client->curl = curl_easy_init();
	return client->curl ? 0 : err_set(err, ENOMEM, "cannot start libcurl");
}

void http_client_fini(struct http_client *client)
{
	curl_easy_cleanup(client->curl);
}

static bool is_cancelled(const struct http_client *client)
{
	return client->cancelled && *client->cancelled;
}

static const char *value_after(const char *line, const char *prefix)
{
	size_t len = strlen(prefix);

	return strncasecmp(line, prefix, len) ? NULL : line + len + strspn(line + len, " \t");
}

static size_t take_header(char *data, size_t one, size_t len, void *context)
{
	struct exchange *exchange = context;
	char *challenge = exchange->reply->challenge;
	char line[sizeof(exchange->reply->challenge)];
	const char *value;

	snprintf(line, sizeof(line), "%.*s", (int)len, data);
	line[strcspn(line, "\r\n")] = '\0';
	if ((value = value_after(line, "WWW-Authenticate:")) && !value_after(challenge, "Bearer"))
		memcpy(challenge, value, strlen(value) + 1);
	if ((value = value_after(line, "Content-Range:")) && (value = value_after(value, "bytes")))
		exchange->range_start = strtoull(value, NULL, 10);
	exchange->header_bytes += len;
	return exchange->header_bytes > MAX_HEADER_BYTES ? 0 : one * len;
}

static bool is_success(long status)
{
	return status == 200 || status == 206;
}

static int append(struct exchange *exchange, const char *data, size_t len)
{
	struct http_body *body = exchange->body;

	/* A server is free to ignore Range. */
	if (!exchange->body_began && exchange->range_start != body->received) {
		body->received = exchange->progress_mark = 0;
		if (exchange->range_start)
			return -ESPIPE;
	}
	exchange->body_began = true;

	uint64_t offset = body->received;

	if (!range_fits(offset, len, body->limit))
		return -EMSGSIZE;
	body->received += len;
	if (!body->memory)
		return fd_pwrite_all(body->fd, data, len, offset);
	body->memory->len = offset;
	buf_append(body->memory, data, len);
	return body->memory->failed ? -ENOMEM : 0;
}

static size_t take_body(char *data, size_t one, size_t len, void *context)
{
	struct exchange *exchange = context;
	struct http_reply *reply = exchange->reply;
	size_t used = strlen(reply->complaint), room = sizeof(reply->complaint) - used;

	curl_easy_getinfo(exchange->client->curl, CURLINFO_RESPONSE_CODE, &reply->status);
	if (is_success(reply->status))
		return (exchange->failure = append(exchange, data, len)) ? 0 : one * len;
	snprintf(reply->complaint + used, room, "%.*s", (int)len, data);
	return len < room ? len : 0;
}

static int watch(void *context, curl_off_t total, curl_off_t done, curl_off_t to_send,
		 curl_off_t sent)
{
	struct exchange *exchange = context;

	(void)total, (void)done, (void)to_send, (void)sent;
	if (exchange->body->received >= exchange->progress_mark + PROGRESS_BYTES) {
		exchange->progress_mark = exchange->body->received;
		exchange->stall_deadline = deadline_after_ms(STALL_MS);
	}
	if (is_cancelled(exchange->client))
		exchange->failure = -ECANCELED;
	else if (monotonic_ns() > exchange->stall_deadline)
		exchange->failure = -ETIMEDOUT;
	return exchange->failure != 0;
}

static struct curl_slist *add_header(struct curl_slist *headers, const char *name,
				     const char *value)
{
	SCOPED_BUF line = {0};

	if (value)
		buf_printf(&line, "%s: %s", name, value);
	return line.len ? curl_slist_append(headers, (const char *)line.data) : headers;
}

static void trust_private_authorities(CURL *curl)
{
	const char *file = getenv("SSL_CERT_FILE"), *folder = getenv("SSL_CERT_DIR");

	if (file && *file)
		curl_easy_setopt(curl, CURLOPT_CAINFO, file);
	if (folder && *folder)
		curl_easy_setopt(curl, CURLOPT_CAPATH, folder);
}

static CURLcode perform(struct exchange *exchange, const struct http_request *request, char *detail)
{
	CURL *curl = exchange->client->curl;
	uint64_t offset = exchange->body->received;
	struct curl_slist *headers = add_header(NULL, "Accept", request->accept);
	char range[32];

	snprintf(range, sizeof(range), "%" PRIu64 "-", offset);
	headers = add_header(headers, "Authorization", request->authorization);
	curl_easy_reset(curl);
	curl_easy_setopt(curl, CURLOPT_URL, request->url);
	curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
	curl_easy_setopt(curl, CURLOPT_RANGE, offset ? range : NULL);
	curl_easy_setopt(curl, CURLOPT_USERAGENT, "vmm/" VMM_VERSION);
	curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
	curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, (long)(256 * KIB));
	curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, detail);
	curl_easy_setopt(curl, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
	curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, take_header);
	curl_easy_setopt(curl, CURLOPT_HEADERDATA, exchange);
	curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, take_body);
	curl_easy_setopt(curl, CURLOPT_WRITEDATA, exchange);
	curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, watch);
	curl_easy_setopt(curl, CURLOPT_XFERINFODATA, exchange);
	curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
	if (request->form)
		curl_easy_setopt(curl, CURLOPT_POSTFIELDS, request->form);
	if (exchange->origin.is_loopback)
		curl_easy_setopt(curl, CURLOPT_PROXY, "");
	trust_private_authorities(curl);
	exchange->progress_mark = offset;
	exchange->stall_deadline = deadline_after_ms(STALL_MS);

	CURLcode code = curl_easy_perform(curl);

	curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &exchange->reply->status);
	/* They are about to go, and closing a connection may still use them. */
	curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 1L);
	curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, NULL);
	curl_slist_free_all(headers);
	return code;
}

/* -EAGAIN for what another attempt may get past. */
static int explain(const struct exchange *exchange, CURLcode code, const char *detail,
		   struct err *err)
{
	const char *server = exchange->origin.authority;

	if (exchange->failure == -ETIMEDOUT)
		return err_set(err, EAGAIN, "the download from %s stalled", server);
	if (exchange->failure == -ESPIPE)
		return err_set(err, EAGAIN, "%s sent the wrong part of a download", server);
	if (exchange->failure == -EMSGSIZE)
		return err_set(err, EMSGSIZE, "%s sent more than the %" PRIu64 " bytes expected",
			       server, exchange->body->limit);
	if (exchange->failure)
		return err_sys(err, exchange->failure, "cannot save the download");
	switch (code) {
	case CURLE_PARTIAL_FILE:
	case CURLE_RECV_ERROR:
	case CURLE_SEND_ERROR:
	case CURLE_GOT_NOTHING:
	case CURLE_OPERATION_TIMEDOUT:
	case CURLE_HTTP2:
	case CURLE_HTTP2_STREAM:
		return err_set(err, EAGAIN, "the download from %s was cut off: %s", server, detail);
	case CURLE_SSL_CONNECT_ERROR:
		return err_set(
			err, EPROTO,
			"cannot speak TLS to %s: %s (plain HTTP is only for a loopback registry)",
			server, detail);
	case CURLE_PEER_FAILED_VERIFICATION:
		return err_set(err, EKEYREJECTED,
			       "cannot trust %s: %s (for a private CA, set SSL_CERT_FILE)", server,
			       detail);
	case CURLE_COULDNT_CONNECT:
		return err_set(err, ECONNREFUSED, "cannot reach %s: %s", server, detail);
	default:
		return err_set(err, EIO, "cannot fetch from %s: %s", server, detail);
	}
}

static int exchange_once(struct exchange *exchange, const struct http_request *request,
			 struct err *err)
{
	char detail[CURL_ERROR_SIZE] = "";
	const struct http_body *body = exchange->body;
	struct http_reply *reply = exchange->reply;

	if (!exchange->origin.is_secure &&
	    !(exchange->origin.is_loopback && request->loopback_is_plain))
		return err_set(err, EPERM,
			       "refusing plain HTTP to %s (it is only for a loopback registry)",
			       exchange->origin.authority);

	CURLcode code = perform(exchange, request, detail);
	bool has_said_enough = code == CURLE_WRITE_ERROR && reply->complaint[0];

	if (code && !has_said_enough)
		return explain(exchange, code, detail[0] ? detail : curl_easy_strerror(code), err);
	if (!is_success(reply->status))
		return 0;
	reply->status = 200;
	if (!body->memory && body->received < body->limit)
		return err_set(err, EAGAIN,
			       "the download from %s was cut off after %" PRIu64 " of %" PRIu64
			       " bytes",
			       exchange->origin.authority, (uint64_t)body->received, body->limit);
	return 0;
}

/* Redirects are followed here, because libcurl cannot be told to allow http:// for some hosts. */
static int follow(struct http_client *client, const struct http_request *first,
		  struct http_body *body, struct http_reply *reply, struct err *err)
{
	struct http_request request = *first;
	struct origin home = {0};
	SCOPED_BUF url = {0};
	int rc = origin_of(first->url, &home, err);

	for (unsigned hop = 0; !rc && hop <= MAX_REDIRECTS; hop++) {
		struct exchange exchange = {.client = client, .body = body, .reply = reply};
		const char *next = NULL;

		if ((rc = origin_of(request.url, &exchange.origin, err)))
			break;
		*reply = (struct http_reply){.from_elsewhere =
						     !origin_equals(&home, &exchange.origin)};
		if (reply->from_elsewhere)
			request.authorization = request.form = NULL;
		if ((rc = exchange_once(&exchange, &request, err)))
			break;
		curl_easy_getinfo(client->curl, CURLINFO_REDIRECT_URL, &next);
		if (!next)
			return 0;
		request.loopback_is_plain &= !exchange.origin.is_secure;
		url.len = 0;
		buf_printf(&url, "%s", next);
		request.url = url.failed ? "" : (const char *)url.data;
	}
	return rc ? rc : err_set(err, ELOOP, "%s redirects without end", home.authority);
}

static bool may_pass(int rc, const struct http_reply *reply, bool is_retry)
{
	/* A server that was there a moment ago may be restarting. */
	if (rc)
		return rc == -EAGAIN || (is_retry && (rc == -ECONNREFUSED || rc == -EPROTO));
	return reply->status == 408 || reply->status == 429 || reply->status >= 500;
}

static void back_off(const struct http_client *client, unsigned failures)
{
	curl_off_t asked_s = 0;

	curl_easy_getinfo(client->curl, CURLINFO_RETRY_AFTER, &asked_s);

	uint64_t until =
		deadline_after_ms(max_u64((uint64_t)FIRST_BACK_OFF_MS << (failures - 1),
					  min_u64((uint64_t)asked_s, MAX_RETRY_AFTER_S) * 1000));

	while (monotonic_ns() < until && !is_cancelled(client))
		usleep(NAP_US);
}

int http_fetch(struct http_client *client, const struct http_request *request,
	       struct http_body *body, struct http_reply *reply, struct err *err)
{
	uint64_t furthest = body->received;

	for (unsigned failures = 0;;) {
		int rc = follow(client, request, body, reply, err);

		if (!may_pass(rc, reply, failures) || is_cancelled(client))
			return rc;
		if (body->received >= furthest + PROGRESS_BYTES) {
			furthest = body->received;
			failures = 0;
		}
		if (++failures == MAX_ATTEMPTS)
			return rc ? err_wrap(err, EIO, "gave up after %d attempts", MAX_ATTEMPTS)
				  : 0;
		/* No range is left to ask for, and a form's answer cannot be had in parts. */
		if (body->received == body->limit || body->memory)
			body->received = 0;
		back_off(client, failures);
	}
}
