/*
 * What an image says about the commands that run in it, as a record of string fields. Its
 * snapshots inherit it. An empty record is an image that says nothing.
 */
#pragma once

#include "vmm/base/err.h"
#include "vmm/base/fields.h"

#define IMAGE_CONFIG_MAX_BYTES (256 * KIB)
/* Runs CONFIG_START, CONFIG_READY and the steps of a build. */
#define IMAGE_SHELL "/bin/sh"

/* Tags are never reused, and a reader skips those that it does not know. */
enum image_config_tag {
	CONFIG_ENV = 1,        /* "NAME=value", repeated; a later one wins */
	CONFIG_WORKDIR = 2,    /* absolute */
	CONFIG_USER = 3,       /* USER[:GROUP] */
	CONFIG_ENTRYPOINT = 4, /* repeated */
	CONFIG_CMD = 5,        /* repeated */
	CONFIG_START = 6,      /* a shell command that is left running in each template */
	CONFIG_READY = 7,      /* a shell command that succeeds once that has warmed up */
	CONFIG_DIGEST = 8,     /* of the OCI manifest that it was made from */
	CONFIG_REHEARSE = 9, /* repeated: the command whose pages a start prepares, if not `true` */
	CONFIG_LAST_STRING = CONFIG_REHEARSE,
	CONFIG_READY_MS = 32, /* an integer: how long CONFIG_READY may take to succeed */
};

MUST_CHECK int image_config_check(struct slice config, struct err *err);
