/* A snapshot's TCP connections, whose other ends it does not hold. */
#pragma once

/*
 * Aborts those that leave through the interface numbered `card`, so that their programs get an
 * error and do not wait for ever. It does nothing on a kernel without CONFIG_INET_DIAG_DESTROY.
 */
void agent_reset_connections(unsigned card);
