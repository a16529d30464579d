/*
 * This host's own lease. It runs out here a margin before any other host believes so, and once it
 * has, no guest runs again until every deed has been rewritten: a rival's claim then either came
 * first, and is seen, or fails.
 */
#pragma once

#include "tools/serve/fleet/hosts.h"

#define HOSTS_PREFIX "hosts/"

/* The age, by the bucket's clock, past which a host's record shows that its guests have stopped. */
uint64_t lease_last_second(const json_t *record);

/* Reads this store's identity, or makes one. */
MUST_CHECK int lease_open(struct server *server, struct err *err);
/* Takes the lease, and starts the thread that renews it. `self` needs no id. */
MUST_CHECK int lease_start(const struct fleet_host *self, struct err *err);
/* Says so now, and not at the next renewal. */
void lease_announce(void);
/* Once no guest runs. */
MUST_CHECK int lease_give_up(struct err *err);

/* It rises whenever the lease is renewed after it has run out. */
uint64_t lease_term(void);
/* Whether it has been renewed, and only waits for the deeds to be rewritten. */
bool lease_awaits_grant(void);
/* Lets guests run, unless that term is over. */
MUST_CHECK int lease_grant(uint64_t term, struct err *err);
bool lease_is_held(void);
/* Whether the bucket has answered for so long that a host that is alive would have renewed. */
bool lease_may_judge(void);
