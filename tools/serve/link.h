/* A connection that this server has made: to a guest's port, or to another host, maybe with TLS. */
#pragma once

#include <sys/types.h>

#include "vmm/base/buf.h"

struct link {
	int socket;
	void *tls; /* a gnutls_session_t, or NULL */
};

/*
 * As send and recv, and neither waits. After EAGAIN, offer the same bytes again. Give room for
 * 16 KiB, so that TLS holds nothing back that poll would not report.
 */
ssize_t link_send(const struct link *link, struct slice bytes);
ssize_t link_receive(const struct link *link, void *room, size_t len);
void link_close(struct link *link);
