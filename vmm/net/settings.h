/*
 * A sandbox's network settings, as a record of fields. They are stored, so numbers are never
 * changed or reused, and one that a release does not know makes it refuse the whole.
 */
#pragma once

#include "vmm/base/err.h"
#include "vmm/base/fields.h"

#define NET_SETTINGS_MAX_BYTES (768 * KIB)
#define NET_MAX_SECRETS 32 /* with headers */
#define NET_SECRET_MAX_BYTES (4 * KIB)
#define NET_MAX_PORTS 32

enum net_setting {
	SETTING_ALLOW = 1,  /* a rule, repeated */
	SETTING_DENY = 2,   /* a rule, repeated */
	SETTING_ASK = 3,    /* an absolute path */
	SETTING_SECRET = 4, /* a record, repeated */
	SETTING_DNS = 5,    /* as endpoint_parse takes it */
	SETTING_CA = 6,     /* PEM, as a string */
	SETTING_TAP = 7,    /* an interface's name */
	SETTING_PORT = 8,   /* a record, repeated */
};

/*
 * In SETTING_SECRET: a reference, never a value. With SECRET_HEADER it sets that header, has one
 * host, which it does not allow, and has no placeholder.
 */
enum {
	SECRET_NAME = 1,     /* a variable's; for a header, HEADER@HOST in lower case */
	SECRET_HOST = 2,     /* a name or *.name with optional ports, repeated */
	SECRET_VARIABLE = 3, /* either this, */
	SECRET_FILE = 4,     /* or an absolute path */
	SECRET_HEADER = 6,
};

/* In SETTING_PORT. */
enum {
	PORT_ON_HOST = 1,
	PORT_IN_GUEST = 2,
};

/* What a client resolves for the gateway at each start and change. It is never stored. */
enum net_grant {
	GRANT_SECRET = 1,      /* a record of SECRET_NAME and SECRET_VALUE, repeated */
	GRANT_CERTIFICATE = 2, /* the store's authority: PEM, as a string */
	GRANT_KEY = 3,         /* its key, likewise */
};

#define SECRET_VALUE 5

/* The guest's variable NAME holds these two, with NAME between them. */
#define PLACEHOLDER_PREFIX "vmm-secret."
#define PLACEHOLDER_SUFFIX ".placeholder"

/* Everything but whether files exist. A message names the option, and what is wrong. */
MUST_CHECK int net_settings_check(struct slice settings, struct err *err);
/* Whether a request's header of that name may be set. */
MUST_CHECK int net_check_header_name(const char *name, struct err *err);
/* Whether a value could go in a header. The message does not show it. */
MUST_CHECK int net_check_secret_value(struct slice value, struct err *err);
/* Whether they can let anything out through a gateway, or have values for one to hold. */
bool net_settings_need_gateway(struct slice settings);

/* Both take the record of a SETTING_SECRET. The option is for messages. */
bool secret_is_header(struct slice secret);
const char *secret_option(struct slice secret);
