/* Editing the configuration of the image that is being built. Running out of memory fails `config`.
 */
#pragma once

#include "snapshot/image_config.h"
#include "vmm/client/build.h"

/* The text is valid until the next change. NULL if there is none. */
const char *build_config_get(const struct buf *config, uint16_t tag);
/* NULL or "" removes it. */
void build_config_set(struct buf *config, uint16_t tag, const char *text);
/* `assignment` is NAME=value. */
void build_config_set_variable(struct buf *config, const char *assignment);
/* A relative path starts at the present one. */
void build_config_set_workdir(struct buf *config, const char *path);

MUST_CHECK int build_config_set_commands(struct buf *config, const struct build_commands *commands,
					 struct err *err);
