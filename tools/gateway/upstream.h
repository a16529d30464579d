/* Asking the host's resolver, or that of --dns, through c-ares. */
#pragma once

#include "tools/gateway/steward.h"
#include "vmm/net/dns.h"

struct upstream;

struct upstream_reply {
	enum dns_code code;
	const char *failure;  /* why there is no real reply, or NULL */
	struct slice message; /* the real one */
	size_t count;         /* for A and AAAA: at the end of any chain of aliases */
	struct address addresses[DNS_MAX_ADDRESSES];
	uint32_t ttl;
};

typedef void upstream_done_fn(void *context, const struct upstream_reply *reply);

/* Before the jail, since it reads the host's resolv.conf. */
MUST_CHECK int upstream_create(struct upstream **upstream, int epoll, struct steward_ends steward,
			       struct err *err);
/* NULL chooses the host's. A change fails the queries that are under way. */
MUST_CHECK int upstream_choose(struct upstream *upstream, const char *server, struct err *err);
/* Calls `done` once, perhaps before it returns. */
void upstream_query(struct upstream *upstream, const char *name, uint16_t type,
		    upstream_done_fn *done, void *context);
/* Repeats or fails the queries that are overdue. Returns when to call again, or 0. */
uint64_t upstream_run_timers(struct upstream *upstream);
