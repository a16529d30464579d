/* For tests that change mounts or make network interfaces. */
#pragma once

/* Makes this process root in new user, mount and network namespaces. It must have one thread. */
void enter_own_namespaces(void);
