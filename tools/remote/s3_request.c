#include "tools/remote/s3_request.h"

#include <openssl/sha.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "vmm/base/fd.h"
#include "vmm/base/text.h"

#define FIRST_BACK_OFF_MS 50
#define LONGEST_BACK_OFF_MS 2000
#define SHORTEST_STALL_MS 5000
#define PROGRESS_BYTES (16 * KIB) /* less than this is no progress */
#define MAX_HEADER_BYTES (64 * KIB)

struct call {
	struct s3 *bucket;
	const struct s3_request *request;
	struct s3_reply *reply;
	CURL *curl;
	char payload_hash[2 * SHA256_DIGEST_LENGTH + 1];
	uint64_t furthest, give_up_at; /* over all attempts */
	struct attempt {
		uint64_t header_bytes, received, progress_mark, stalled_at;
		time_t modified;
		int failure; /* why a callback gave up */
		char detail[CURL_ERROR_SIZE];
	} attempt;
};

/* It runs on while the host sleeps, so that no old request is sent again afterwards. */
static uint64_t now_ms(void)
{
	return clock_ns(CLOCK_BOOTTIME) / NS_PER_MS;
}

/* A dead connection must leave time to try another. */
static uint64_t stall_ms(const struct s3 *bucket)
{
	return max_u64(bucket->patience_ms / 2, SHORTEST_STALL_MS);
}

static size_t take_header(char *data, size_t one, size_t len, void *context)
{
	struct call *call = context;
	struct s3_reply *reply = call->reply;
	char line[256], *value = line;

	snprintf(line, sizeof(line), "%.*s", (int)len, data);
	line[strcspn(line, "\r\n")] = '\0';
	strsep(&value, ":");
	value = value ? value + strspn(value, " \t") : line + strlen(line);
	if (!strcasecmp(line, "ETag"))
		text_copy(reply->stamp.etag, sizeof(reply->stamp.etag), value);
	else if (!strcasecmp(line, "Content-Length"))
		reply->stamp.bytes = strtoull(value, NULL, 10);
	else if (!strcasecmp(line, "Date"))
		reply->date = curl_getdate(value, NULL);
	else if (!strcasecmp(line, "Last-Modified"))
		call->attempt.modified = curl_getdate(value, NULL);
	else if (!strcasecmp(line, "x-amz-bucket-region"))
		text_copy(reply->region, sizeof(reply->region), value);
	call->attempt.header_bytes += len;
	return call->attempt.header_bytes > MAX_HEADER_BYTES ? 0 : one * len;
}

static size_t take_body(char *data, size_t one, size_t len, void *context)
{
	struct call *call = context;
	struct s3_reply *reply = call->reply;
	struct buf *out = call->request->out;
	uint64_t offset = call->attempt.received;

	call->attempt.received += len;
	curl_easy_getinfo(call->curl, CURLINFO_RESPONSE_CODE, &reply->status);
	if (!out || !s3_succeeded(reply)) {
		snprintf(reply->complaint + offset, sizeof(reply->complaint) - offset, "%.*s",
			 (int)len, data);
		if (call->attempt.received >= sizeof(reply->complaint))
			call->attempt.failure = -ECANCELED;
	} else if (!range_fits(offset, len, call->request->limit) ||
		   reply->stamp.bytes > call->request->limit) {
		call->attempt.failure = -EFBIG;
	} else {
		buf_append(out, data, len);
		call->attempt.failure = out->failed ? -ENOMEM : 0;
	}
	return call->attempt.failure ? 0 : one * len;
}

static int watch(void *context, curl_off_t total, curl_off_t received, curl_off_t to_send,
		 curl_off_t sent)
{
	struct call *call = context;
	uint64_t moved = (uint64_t)(received + sent), now = now_ms();

	(void)total, (void)to_send;
	if (moved >= call->attempt.progress_mark + PROGRESS_BYTES) {
		call->attempt.progress_mark = moved;
		call->attempt.stalled_at = now + stall_ms(call->bucket);
	}
	if (moved >= call->furthest + PROGRESS_BYTES) {
		call->furthest = moved;
		call->give_up_at = now + call->bucket->patience_ms;
	}
	if (now >= min_u64(call->attempt.stalled_at, call->give_up_at))
		call->attempt.failure = -ETIMEDOUT;
	return call->attempt.failure != 0;
}

/* libcurl sends a request again by itself, if a connection that it reused turns out to be dead. */
static int count_send(void *context, char *peer, char *local, int peer_port, int local_port)
{
	struct call *call = context;

	(void)peer, (void)local, (void)peer_port, (void)local_port;
	if (now_ms() >= call->give_up_at) {
		call->attempt.failure = -ETIMEDOUT;
		return CURL_PREREQFUNC_ABORT;
	}
	call->reply->sends++;
	return CURL_PREREQFUNC_OK;
}

static curl_socket_t open_socket(void *context, curlsocktype purpose, struct curl_sockaddr *address)
{
	(void)context, (void)purpose;
	return socket(address->family, address->socktype | SOCK_CLOEXEC, address->protocol);
}

static void set_transport(CURL *curl, const struct s3 *bucket)
{
	curl_easy_setopt(curl, CURLOPT_USERAGENT, "vmm/" VMM_VERSION);
	curl_easy_setopt(curl, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
	curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
	curl_easy_setopt(curl, CURLOPT_PATH_AS_IS, 1L);
	curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, (long)(128 * KIB));
	curl_easy_setopt(curl, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
	curl_easy_setopt(curl, CURLOPT_OPENSOCKETFUNCTION, open_socket);
	if (bucket->place.origin.is_loopback)
		curl_easy_setopt(curl, CURLOPT_PROXY, "");
	if (bucket->authorities[0])
		curl_easy_setopt(curl, CURLOPT_CAINFO, bucket->authorities);
	if (bucket->authority_folder[0])
		curl_easy_setopt(curl, CURLOPT_CAPATH, bucket->authority_folder);
}

static void set_request(CURL *curl, struct call *call)
{
	const struct s3_request *request = call->request;

	curl_easy_setopt(curl, CURLOPT_URL, (const char *)request->url->data);
	curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, request->method);
	curl_easy_setopt(curl, CURLOPT_NOBODY, (long)!strcmp(request->method, "HEAD"));
	if (!strcmp(request->method, "PUT")) {
		curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)request->body.len);
		curl_easy_setopt(curl, CURLOPT_POSTFIELDS, (const char *)request->body.data ?: "");
	}
	curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, call->attempt.detail);
	curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, take_header);
	curl_easy_setopt(curl, CURLOPT_HEADERDATA, call);
	curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, take_body);
	curl_easy_setopt(curl, CURLOPT_WRITEDATA, call);
	curl_easy_setopt(curl, CURLOPT_PREREQFUNCTION, count_send);
	curl_easy_setopt(curl, CURLOPT_PREREQDATA, call);
	curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, watch);
	curl_easy_setopt(curl, CURLOPT_XFERINFODATA, call);
	curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
}

static bool add_header(struct curl_slist **headers, const char *start, const char *value)
{
	SCOPED_BUF line = {0};

	if (!value || !*value)
		return true;
	buf_printf(&line, "%s%s", start, value);

	struct curl_slist *longer =
		line.failed ? NULL : curl_slist_append(*headers, (char *)line.data);

	*headers = longer ?: *headers;
	return longer;
}

static bool sign(struct call *call, struct curl_slist **headers)
{
	bool is_put = !strcmp(call->request->method, "PUT");
	struct s3_key key;
	char scope[96];

	s3_credentials_get(&call->bucket->credentials, &key);
	snprintf(scope, sizeof(scope), "aws:amz:%s:s3", call->bucket->place.region);
	return add_header(headers, "x-amz-content-sha256: ", call->payload_hash) &&
	       add_header(headers, "x-amz-security-token: ", key.token) &&
	       add_header(headers, "Content-Type: ", is_put ? "application/octet-stream" : NULL) &&
	       add_header(headers, "", call->request->header) &&
	       !curl_easy_setopt(call->curl, CURLOPT_HTTPHEADER, *headers) &&
	       !curl_easy_setopt(call->curl, CURLOPT_USERNAME, key.id) &&
	       !curl_easy_setopt(call->curl, CURLOPT_PASSWORD, key.secret) &&
	       !curl_easy_setopt(call->curl, CURLOPT_AWS_SIGV4, scope);
}

static CURLcode perform(struct call *call)
{
	struct s3_reply *reply = call->reply;
	struct curl_slist *headers = NULL;

	*reply = (struct s3_reply){.sends = reply->sends};
	call->attempt = (struct attempt){.stalled_at = now_ms() + stall_ms(call->bucket)};
	if (call->request->out)
		call->request->out->len = 0;
	set_transport(call->curl, call->bucket);
	set_request(call->curl, call);

	CURLcode code = sign(call, &headers) ? curl_easy_perform(call->curl) : CURLE_OUT_OF_MEMORY;

	curl_easy_getinfo(call->curl, CURLINFO_RESPONSE_CODE, &reply->status);
	reply->stamp.age_s = s3_age(reply->date, call->attempt.modified);
	curl_easy_reset(call->curl);
	curl_slist_free_all(headers);
	return code;
}

/* -EAGAIN for what another attempt may get past. */
static int attempt(struct call *call, struct err *err)
{
	const char *server = call->bucket->place.origin.authority;
	CURLcode code = perform(call);
	const char *detail =
		call->attempt.detail[0] ? call->attempt.detail : curl_easy_strerror(code);
	int failure = call->attempt.failure;

	if (!code || failure == -ECANCELED) {
		if (!s3_refusal_may_pass(call->reply))
			return 0;
		ignore_failure(
			s3_explain_refusal(call->bucket, call->reply, err)); /* for its text */
		return -EAGAIN;
	}
	if (failure == -ETIMEDOUT)
		return err_set(err, EAGAIN, "the store at %s does not answer", server);
	if (failure == -EFBIG)
		return err_set(err, EFBIG, "it is larger than the %zu bytes allowed",
			       call->request->limit);
	if (failure || code == CURLE_OUT_OF_MEMORY)
		return err_set(err, ENOMEM, "out of memory");
	if (code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE)
		return err_set(
			err, EKEYREJECTED,
			"cannot trust the store at %s: %s (for a private CA, set AWS_CA_BUNDLE)",
			server, detail);
	return err_set(err, EAGAIN, "cannot reach the store at %s: %s", server, detail);
}

/* Returns whether there is time for another attempt. */
static bool back_off(const struct call *call, uint64_t failures)
{
	uint64_t most = min_u64((uint64_t)FIRST_BACK_OFF_MS << min_u64(failures - 1, 16),
				min_u64(LONGEST_BACK_OFF_MS, call->bucket->patience_ms / 4));
	uint32_t jitter;

	random_bytes(&jitter, sizeof(jitter));

	uint64_t pause_ms = most / 2 + jitter % (most / 2 + 1);

	if (failures == call->bucket->max_attempts || now_ms() + pause_ms >= call->give_up_at)
		return false;
	poll(NULL, 0, (int)pause_ms);
	return now_ms() < call->give_up_at;
}

static CURL *borrow_handle(struct s3 *bucket)
{
	pthread_mutex_lock(&bucket->lock);

	CURL *curl = bucket->idle_count ? bucket->idle[--bucket->idle_count] : NULL;

	pthread_mutex_unlock(&bucket->lock);
	return curl ?: curl_easy_init();
}

static void return_handle(struct s3 *bucket, CURL *curl)
{
	pthread_mutex_lock(&bucket->lock);

	bool has_room = bucket->idle_count < ARRAY_LEN(bucket->idle);

	if (has_room)
		bucket->idle[bucket->idle_count++] = curl;
	pthread_mutex_unlock(&bucket->lock);
	if (!has_room)
		curl_easy_cleanup(curl);
}

int s3_send(struct s3 *bucket, const struct s3_request *request, struct s3_reply *reply,
	    struct err *err)
{
	struct call call = {.bucket = bucket, .request = request, .reply = reply};
	uint8_t hash[SHA256_DIGEST_LENGTH];
	uint64_t failures = 0;
	int rc;

	*reply = (struct s3_reply){0};
	if (request->url->failed || !SHA256(request->body.data, request->body.len, hash) ||
	    !(call.curl = borrow_handle(bucket)))
		return err_set(err, ENOMEM, "out of memory");
	for (size_t i = 0; i < sizeof(hash); i++)
		snprintf(call.payload_hash + 2 * i, 3, "%02x", hash[i]);
	call.give_up_at = now_ms() + bucket->patience_ms;
	do
		rc = attempt(&call, err);
	while (rc == -EAGAIN && back_off(&call, ++failures));
	return_handle(bucket, call.curl);
	return rc == -EAGAIN ? -EHOSTUNREACH : rc;
}
