#include "devices/virtio/iov.h"

void iov_skip(struct iov_list *list, uint32_t len)
{
	list->len -= len;
	while (len && len >= list->iov->iov_len) {
		len -= list->iov->iov_len;
		list->iov++;
		list->count--;
	}
	if (len) {
		list->iov->iov_base = (uint8_t *)list->iov->iov_base + len;
		list->iov->iov_len -= len;
	}
}

void iov_truncate(struct iov_list *list, uint32_t len)
{
	while (list->len > len) {
		struct iovec *last = &list->iov[list->count - 1];
		size_t cut = min_u64(list->len - len, last->iov_len);

		list->len -= cut;
		last->iov_len -= cut;
		if (!last->iov_len)
			list->count--;
	}
}

bool iov_take(struct iov_list *list, void *to, uint32_t len)
{
	if (len > list->len)
		return false;
	for (size_t i = 0, done = 0, part; done < len; i++, done += part) {
		part = min_u64(len - done, list->iov[i].iov_len);
		memcpy((uint8_t *)to + done, list->iov[i].iov_base, part);
	}
	iov_skip(list, len);
	return true;
}

unsigned iov_slice(const struct iov_list *list, uint32_t offset, uint32_t len, struct iovec *out)
{
	unsigned count = 0;

	for (const struct iovec *from = list->iov; len; from++) {
		if (offset >= from->iov_len) {
			offset -= from->iov_len;
			continue;
		}

		size_t part = min_u64(len, from->iov_len - offset);

		out[count++] = (struct iovec){(uint8_t *)from->iov_base + offset, part};
		len -= part;
		offset = 0;
	}
	return count;
}

void iov_write(struct ram *ram, const struct iov_list *list, const void *from, uint32_t len)
{
	for (size_t i = 0, done = 0, part; done < len; i++, done += part) {
		part = min_u64(len - done, list->iov[i].iov_len);
		memcpy(list->iov[i].iov_base, (const uint8_t *)from + done, part);
		ram_mark_dirty(ram, list->iov[i].iov_base, part);
	}
}

void iov_zero(struct ram *ram, const struct iov_list *list, uint32_t len)
{
	for (size_t i = 0, done = 0, part; done < len; i++, done += part) {
		part = min_u64(len - done, list->iov[i].iov_len);
		memset(list->iov[i].iov_base, 0, part);
		ram_mark_dirty(ram, list->iov[i].iov_base, part);
	}
}

void iov_mark_dirty(struct ram *ram, const struct iov_list *list, uint32_t len)
{
	for (size_t i = 0, done = 0, part; done < len; i++, done += part) {
		part = min_u64(len - done, list->iov[i].iov_len);
		ram_mark_dirty(ram, list->iov[i].iov_base, part);
	}
}
