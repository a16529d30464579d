/* Reading from a peer that may pass a descriptor, and that the keeper must not wait for. */
#pragma once

#include <sys/types.h>

/*
 * Returns how many bytes came, 0 at the end, or a negative errno: -EAGAIN for none yet. A
 * descriptor goes to *passed if that is -1, and is closed otherwise.
 */
ssize_t receive_with_fd(int socket, void *data, size_t len, int *passed);
