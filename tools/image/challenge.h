/* The value of a WWW-Authenticate header (RFC 9110, section 11.6.1). */
#pragma once

#include "vmm/base/buf.h"

/* What follows the scheme's name, or NULL if it is not offered. */
const char *challenge_find(const char *header, const char *scheme);
/* Appends the text of one parameter, if what challenge_find gave has it. */
void challenge_parameter(const char *parameters, const char *name, struct buf *value);
