/* JSON that the audit trail and the command line both show. */
#pragma once

#include "snapshot/sandbox_dir.h"
#include "vmm/base/json.h"
#include "vmm/protocol/network.h"

/* An object with the members "limits" and "scope". */
json_t *describe_policy(const struct sandbox_record *record);
/* For each mechanism, whether it is in force. */
json_t *describe_jail(unsigned waived);
/* The members of those two, as in members.h. */
void describe_policy_into(struct buf *out, const struct sandbox_record *record);
void describe_jail_into(struct buf *out, unsigned waived);
/* References only. Rules and secrets past about `room` bytes are counted in "left_out". */
json_t *describe_network(struct slice settings, size_t room);
json_t *describe_port(struct port_pair pair);
/* "tcp", "udp" or "icmp". */
const char *describe_protocol(uint8_t protocol);
/* An array, for a list as in snapshot/attachment.h. */
json_t *describe_attachments(struct slice list);
