/* HTTP requests on a peer's `control`, which stays open. */
#include <http_parser.h>
#include <sys/socket.h>

#include "tools/bench/peer.h"

struct response {
	struct buf *body;
	bool is_complete;
};

static int on_body(http_parser *parser, const char *data, size_t len)
{
	buf_append(((struct response *)parser->data)->body, data, len);
	return 0;
}

static int on_complete(http_parser *parser)
{
	((struct response *)parser->data)->is_complete = true;
	return 0;
}

static int read_response(struct peer *peer, const char *request, struct buf *body, struct err *err)
{
	static const http_parser_settings callbacks = {.on_body = on_body,
						       .on_message_complete = on_complete};
	struct response response = {body, false};
	http_parser parser = {.data = &response};
	int rc = 0;

	http_parser_init(&parser, HTTP_RESPONSE);
	while (!response.is_complete && !rc && !(rc = peer_read_control(peer, err))) {
		http_parser_execute(&parser, &callbacks, (const char *)peer->unread.data,
				    peer->unread.len);
		peer->unread.len = 0;
		if (parser.http_errno)
			rc = err_set(err, EPROTO, "the answer of %s is not HTTP", peer->name);
	}
	if (!rc && parser.status_code >= HTTP_STATUS_MULTIPLE_CHOICES)
		rc = err_set(err, EPROTO, "%s refused %s: %.*s", peer->name, request,
			     (int)body->len, body->len ? (const char *)body->data : "");
	return rc;
}

int peer_call(struct peer *peer, const char *request, const char *headers, struct slice body,
	      struct buf *reply, struct err *err)
{
	SCOPED_BUF message = {0};

	buf_printf(&message, "%s HTTP/1.1\r\n%sContent-Length: %zu\r\n\r\n", request, headers,
		   body.len);
	buf_append(&message, body.data, body.len);
	if (message.failed ||
	    send(peer->control, message.data, message.len, MSG_NOSIGNAL) != (ssize_t)message.len)
		return err_sys(err, errno, "cannot send %s %s", peer->name, request);
	return read_response(peer, request, reply, err);
}
