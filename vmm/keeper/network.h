/* The keeper's side of a sandbox's network. state.h includes this. */
#pragma once

#include "vmm/keeper/link.h"
#include "vmm/net/event.h"
#include "vmm/protocol/launch.h"

struct keeper;

struct gateway {
	int channel; /* -1 if there is none */
	int tap;     /* from its arrival until the reply that it came with has been read */
	struct buf in, out;
	size_t sent;        /* of `out` */
	uint64_t reply_due; /* 0 unless a GATEWAY_CONFIGURE is under way */
	bool plugged;       /* it has accepted one, and the monitor has its tap */
};

/* A change that the gateway has yet to accept. */
struct pending_change {
	bool active;
	struct buf settings;
	int spare_gateway; /* for the old settings, if a gateway refuses these as its first */
};

struct refusals {
	struct buf recent; /* up to CONTROL_MAX_DENIED, the latest last */
	uint64_t count;    /* of all so far */
};

struct pins {
	struct buf list; /* the latest last */
	bool unsaved;
};

struct network {
	struct buf settings;
	struct buf grants;    /* from the start, until a gateway has them */
	struct buf authority; /* GRANT_CERTIFICATE and GRANT_KEY */
	struct gateway gateway;
	uint64_t configure_due; /* when to wake a dormant gateway; 0 if that is not planned */
	bool awaits_change;     /* till then, not even the guest can wake it */
	struct pending_change change;
	bool agent_is_able; /* it has been seen to know of networks */
	bool agent_is_behind;
	struct published_ports ports;
	struct refusals refusals;
	struct pins pins;
};

#define NO_GATEWAY ((struct gateway){.channel = -1, .tap = -1})
#define NO_NETWORK ((struct network){.gateway = NO_GATEWAY, .change.spare_gateway = -1})

/* network.c. Takes over what the launch has. */
void network_adopt(struct keeper *keeper);
/* Keeps the certificate and the key, if `grants` has them. */
void network_adopt_authority(struct network *network, struct slice grants);
/* For a new sandbox, once it has a folder. */
MUST_CHECK int network_store(struct keeper *keeper, struct err *err);
void network_put_for_monitor(const struct keeper *keeper, struct buf *start);
/* Once the monitor runs. Returns 1 if the guest's wake-up is to wait for the gateway. */
MUST_CHECK int network_begin(struct keeper *keeper, struct err *err);
void network_put_for_agent(const struct keeper *keeper, struct buf *wake);
void network_note_ready(struct keeper *keeper);
void network_note_wanted(struct keeper *keeper);
void network_wake_gateway(struct keeper *keeper);
/* The gateway's answer to GATEWAY_CONFIGURE. After one that failed the first, it is gone. */
void network_configured(struct keeper *keeper, int rc, struct err *err);
void network_note_event(struct keeper *keeper, const struct net_event *event);
void network_rolled_back(struct keeper *keeper);
/* Leaves no listener and no process. */
void network_finish(struct keeper *keeper);

/* gateway.c. `grants` go before those from the start. */
void gateway_configure(struct keeper *keeper, struct slice settings, struct slice grants);
void gateway_reset(struct keeper *keeper);
struct pollfd gateway_watch(const struct gateway *gateway);
/* Never waits. Returns whether it read anything. */
bool gateway_service(struct keeper *keeper);
void gateway_timed_out(struct keeper *keeper);
void gateway_finish(struct keeper *keeper);
void gateway_adopt(struct gateway *gateway, int *channel);
/* Any thread. The gateway cuts every connection, and exits. */
void gateway_dismiss(const struct gateway *gateway);
void gateway_close(struct gateway *gateway);

/* net_change.c. The serve_ functions are requests, and leave a link waiting if they must. */
MUST_CHECK int serve_network(struct keeper *keeper, struct link *link, struct fields *in,
			     struct err *err);
void change_finish(struct keeper *keeper, int rc, struct err *err);
/* Whether the settings may change now. If the agent has to be asked first, this asks it. */
bool change_may_begin(struct keeper *keeper, struct link *link);
void change_agent_answered(struct keeper *keeper, int rc, const struct err *err);
/* Wakes the agent if the settings have changed since it last heard. */
void change_tell_agent(struct keeper *keeper);
/* For a change that does not concern the gateway. On success it takes `settings`. */
MUST_CHECK int change_at_once(struct keeper *keeper, struct buf *settings, struct err *err);

/* ports.c */
MUST_CHECK int serve_publish(struct keeper *keeper, struct link *link, struct fields *in,
			     struct err *err);
MUST_CHECK int serve_unpublish(struct keeper *keeper, struct link *link, struct fields *in,
			       struct err *err);
MUST_CHECK int serve_dial(struct keeper *keeper, struct link *link, struct fields *in,
			  struct err *err);
/* Fills an entry for poll for each listener that may accept now, and returns how many. */
size_t ports_watch(const struct keeper *keeper, struct pollfd *watch);
void ports_service(struct keeper *keeper, const struct pollfd *watch, size_t count);
/* Resets every connection to a published port. */
void ports_cut(struct keeper *keeper);

/* refusals.c */
void refusals_note(struct refusals *refusals, const struct net_event *event);
/* Has those that come from now on added to the link's AGENT_EXIT. */
void refusals_follow(struct keeper *keeper, struct link *link);

/* pins.c. `record` is the encoding of `event`. */
void pins_note(struct pins *pins, const struct net_event *event, struct slice record);
void pins_decode(struct pins *pins, struct slice fields);
/* As GATEWAY_PIN fields. */
void pins_encode(const struct pins *pins, struct buf *out);
void pins_save(struct pins *pins, int folder);
void pins_free(struct pins *pins);
