#include "tools/serve/link.h"

#include <errno.h>
#include <gnutls/gnutls.h>
#include <sys/socket.h>

#include "vmm/base/fd.h"

static ssize_t with_errno(ssize_t result)
{
	if (result >= 0)
		return result;
	errno = gnutls_error_is_fatal((int)result) ? ECONNRESET : EAGAIN;
	return -1;
}

ssize_t link_send(const struct link *link, struct slice bytes)
{
	return link->tls ? with_errno(gnutls_record_send(link->tls, bytes.data, bytes.len))
			 : send(link->socket, bytes.data, bytes.len, MSG_DONTWAIT | MSG_NOSIGNAL);
}

ssize_t link_receive(const struct link *link, void *room, size_t len)
{
	return link->tls ? with_errno(gnutls_record_recv(link->tls, room, len))
			 : recv(link->socket, room, len, MSG_DONTWAIT);
}

void link_close(struct link *link)
{
	if (link->tls)
		gnutls_deinit(link->tls);
	link->tls = NULL;
	fd_close(&link->socket);
}
