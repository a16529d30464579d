/* What clients and keepers both do with the settings of vmm/net/settings.h. */
#pragma once

#include "snapshot/sandbox_dir.h"
#include "vmm/net/settings.h"
#include "vmm/protocol/gateway.h"

/* In a sandbox's folder: GATEWAY_PIN fields, as of its last checkpoint. */
#define SANDBOX_PINS "pins"
#define PINS_MAX_BYTES (2 * MIB)

#define SETTING_BIT(tag) (1ULL << (tag))
/* All that can change while a sandbox runs, but for its published ports. */
#define SETTINGS_OF_GATEWAY                                                                        \
	(SETTING_BIT(SETTING_ALLOW) | SETTING_BIT(SETTING_DENY) | SETTING_BIT(SETTING_ASK) |       \
	 SETTING_BIT(SETTING_SECRET) | SETTING_BIT(SETTING_DNS) | SETTING_BIT(SETTING_CA))

struct net_change {
	uint64_t dropped; /* a SETTING_BIT for each kind that goes first */
	/* Rules are appended. A secret replaces the one of its name, and the rest their own kind.
	 */
	struct slice added;
};

/* Appends the result, which has passed net_settings_check. */
MUST_CHECK int settings_apply(struct slice settings, const struct net_change *change,
			      struct buf *out, struct err *err);
/* Appends none for a sandbox that never had any. */
MUST_CHECK int settings_read(const struct store *store, const struct sandbox_record *record,
			     struct buf *settings, struct err *err);

bool settings_have(struct slice settings, uint16_t tag);
/* A string that is there once, or NULL. */
const char *settings_text(struct slice settings, uint16_t tag);
/* As its option gave it: the name of its variable in the guest, or of its header. */
const char *secret_label(struct slice secret);
/* The record under `tag` whose SECRET_NAME is `name`, in settings or in grants. */
bool settings_find_secret(struct slice fields, uint16_t tag, const char *name, struct slice *found);

struct port_pair {
	uint16_t host, guest;
};

bool settings_next_port(struct slice *rest, struct port_pair *pair);
void settings_put_port(struct buf *settings, struct port_pair pair);
/* Appends all but the published port `host`, or all but every port if that is 0. */
void settings_drop_ports(struct slice settings, uint16_t host, struct buf *out);

/* Erases the variables that the secrets come from, also from what /proc shows of this process. */
void secrets_erase_variables(struct slice settings);
/* Erases and frees a buffer that held values. Reserve its room at once, or growth leaves copies. */
void secrets_erase(struct buf *buf);
