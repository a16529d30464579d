/*
 * The user that the agent adds has no password, and no image's sudoers knows it. So it gets a rule
 * of its own. The rule is in memory, with only a link to it on the disk, so that it can be taken
 * back even from a read-only root.
 */
#pragma once

#include "vmm/base/err.h"

/* Links to the rule from `etc`, also where sudo is only installed later. */
void agent_sudo_link(const char *etc);
/* Writes the rule. It has no effect in an image that lacks the link. */
MUST_CHECK int agent_sudo_grant(struct err *err);
bool agent_sudo_is_granted(void);
/* For a sandbox with limits that root could lift. */
MUST_CHECK int agent_sudo_withdraw(struct err *err);
