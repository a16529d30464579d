/*
 * Looks into one TCP connection, for the host that the guest names in SNI or in each HTTP request.
 * For a host that has a secret, it also ends TLS. It sees only bytes, and no socket.
 */
#pragma once

#include "tools/gateway/secrets.h"

struct inspector;

/* Whether the guest may talk to `name`, which has been through host_name_parse. */
typedef bool inspect_admit_fn(void *context, const char *name);

/* What is to be sent each way. The caller empties them, and feeds no more while one is long. */
struct inspect_output {
	struct buf *to_server, *to_guest;
};

enum inspect_result {
	INSPECT_GOING,
	/*
	 * The bytes name no valid host: another protocol, no SNI or Host, an address in its place,
	 * or malformed. They are held, and the caller must choose inspect_release or
	 * inspect_refuse.
	 */
	INSPECT_UNNAMED,
	/* The last two end the connection: send `to_guest`, which may say why, and nothing else. */
	INSPECT_REFUSED, /* admit said no */
	INSPECT_FAILED,  /* `err` says why, and never holds a secret */
};

/* NULL if out of memory. `secrets` must outlive it, and may be configured anew meanwhile. */
struct inspector *inspect_create(struct secrets *secrets, uint16_t port, inspect_admit_fn *admit,
				 void *context);
void inspect_destroy(struct inspector *inspector);

/* Empty `bytes` are the end of that stream. */
enum inspect_result inspect_from_guest(struct inspector *inspector, struct slice bytes,
				       struct inspect_output out, struct err *err);
enum inspect_result inspect_from_server(struct inspector *inspector, struct slice bytes,
					struct inspect_output out, struct err *err);

/* Stops looking, and passes on what was held. Does nothing once TLS has been ended here. */
void inspect_release(struct inspector *inspector, struct inspect_output out);
/* Appends a refusal in the guest's protocol, if that is known and one fits there. */
void inspect_refuse(struct inspector *inspector, struct inspect_output out);

struct inspect_state {
	/* From now on these bytes pass unchanged, so the caller need not show them. */
	bool guest_is_raw, server_is_raw;
	/* It waits for the server, so feed it nothing more from the guest. */
	bool guest_must_wait;
	/* It holds the start of a hello or of a request's head, which ought to end soon. */
	bool is_incomplete;
	/* If the server is lost now, even by a reset, show it that end: it tells the guest why. */
	bool explains_server;
	/* Nothing more will be added to that output, so it can be shut once it is empty. */
	bool done_with_server, done_with_guest;
	uint64_t secrets_used;
};

struct inspect_state inspect_state(const struct inspector *inspector);
