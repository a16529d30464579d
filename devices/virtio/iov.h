/* A run of bytes scattered over guest RAM. */
#pragma once

#include <sys/uio.h>

#include "vmm/hw/ram.h"

/* No segment is empty, and `len` is their sum. Counts passed below must not exceed it. */
struct iov_list {
	struct iovec *iov;
	unsigned count;
	uint32_t len;
};

/* These three shorten the list, editing its segments in place. */
void iov_skip(struct iov_list *list, uint32_t len);
void iov_truncate(struct iov_list *list, uint32_t len);
/* Copies the first `len` bytes out and skips them. False, and no change, if there are fewer. */
MUST_CHECK bool iov_take(struct iov_list *list, void *to, uint32_t len);

/* Describes `len` bytes from `offset` on in `out`, and returns how many segments that took. */
unsigned iov_slice(const struct iov_list *list, uint32_t offset, uint32_t len, struct iovec *out);

/* These three act on the first `len` bytes, and mark them dirty. */
void iov_write(struct ram *ram, const struct iov_list *list, const void *from, uint32_t len);
void iov_zero(struct ram *ram, const struct iov_list *list, uint32_t len);
void iov_mark_dirty(struct ram *ram, const struct iov_list *list, uint32_t len);
