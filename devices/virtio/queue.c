#include "devices/virtio/queue.h"

#include <linux/virtio_ring.h>

#define DESCRIPTOR_BYTES 16

/* Both rings, in 16-bit words: flags, index, the entries, and an event index. */
enum {
	RING_FLAGS,
	RING_INDEX,
	RING_ENTRIES
};
#define USED_ENTRY_WORDS 4

struct descriptor {
	struct gpa address;
	uint32_t len;
	uint16_t flags, next;
};

static size_t used_event_word(const struct virtq *queue)
{
	return RING_ENTRIES + (size_t)queue->config.size;
}

static size_t available_event_word(const struct virtq *queue)
{
	return RING_ENTRIES + (size_t)queue->config.size * USED_ENTRY_WORDS;
}

/* Acquire: pairs with the driver's write barrier before it moves its index. */
static uint16_t load_word(const uint16_t *word)
{
	return le16toh(__atomic_load_n(word, __ATOMIC_ACQUIRE));
}

/* Release: pairs with the driver's read barrier after it reads our index. */
static void store_word(struct virtq *queue, size_t word, uint16_t value)
{
	__atomic_store_n(&queue->used[word], htole16(value), __ATOMIC_RELEASE);
	ram_mark_dirty(queue->ram, &queue->used[word], sizeof(value));
}

/* Each side writes its own word and then reads the other's, with a full barrier in between. */
static void full_barrier(void)
{
	__sync_synchronize();
}

static void *map_ring(struct virtq *queue, struct gpa address, uint64_t len, unsigned alignment)
{
	return address.value % alignment ? NULL : ram_at(queue->ram, address, len);
}

bool virtq_start(struct virtq *queue, struct ram *ram, unsigned max_size, uint64_t features,
		 uint16_t position)
{
	const struct virtq_config *config = &queue->config;

	if (!config->size || config->size > max_size || config->size & (config->size - 1)) {
		queue->fault = "the size is too large or not a power of two";
		return false;
	}
	queue->ram = ram;
	queue->descriptors =
		map_ring(queue, config->descriptors, (uint64_t)config->size * DESCRIPTOR_BYTES,
			 VRING_DESC_ALIGN_SIZE);
	queue->available = map_ring(queue, config->available, 2 * (used_event_word(queue) + 1),
				    VRING_AVAIL_ALIGN_SIZE);
	queue->used = map_ring(queue, config->used, 2 * (available_event_word(queue) + 1),
			       VRING_USED_ALIGN_SIZE);
	if (!queue->descriptors || !queue->available || !queue->used) {
		queue->ram = NULL;
		queue->fault = "a ring is misaligned or outside RAM";
		return false;
	}
	queue->event_index = features >> VIRTIO_RING_F_EVENT_IDX & 1;
	queue->indirect = features >> VIRTIO_RING_F_INDIRECT_DESC & 1;
	queue->next_available = queue->last_seen_available = position;
	queue->next_used = queue->published_used = position;
	return true;
}

static bool kick_requested(const struct virtq *queue)
{
	return !queue->event_index ||
	       load_word(&queue->used[available_event_word(queue)]) == queue->next_available;
}

static bool has_available(struct virtq *queue)
{
	if (queue->last_seen_available != queue->next_available)
		return true;

	uint16_t index = load_word(&queue->available[RING_INDEX]);

	/* Rewriting an unchanged word would cost an idle clone a private copy of the page. */
	if (index == queue->next_available && !kick_requested(queue)) {
		store_word(queue, available_event_word(queue), index);
		full_barrier();
		index = load_word(&queue->available[RING_INDEX]);
	}
	if ((uint16_t)(index - queue->next_available) > queue->config.size) {
		queue->fault = "the available index is too far ahead";
		return false;
	}
	queue->last_seen_available = index;
	return index != queue->next_available;
}

static struct descriptor copy_descriptor(const uint8_t *table, uint32_t index)
{
	uint8_t raw[DESCRIPTOR_BYTES];

	memcpy(raw, table + (size_t)index * DESCRIPTOR_BYTES, sizeof(raw));
	/* Stops the compiler from dropping the copy and reading guest memory again later. */
	__asm__("" : "+m"(raw));
	return (struct descriptor){
		{load_le64(raw)}, load_le32(raw + 8), load_le16(raw + 12), load_le16(raw + 14)};
}

/* This and walk_chain return the fault that they find, or NULL. */
static const char *add_segment(const struct virtq *queue, struct virtq_chain *chain,
			       struct descriptor descriptor)
{
	bool writable = descriptor.flags & VRING_DESC_F_WRITE;
	struct iov_list *list = writable ? &chain->writable : &chain->readable;

	if (!descriptor.len)
		return NULL;
	if (!writable && chain->writable.count)
		return "a readable buffer follows a writable one";
	if (descriptor.len > UINT32_MAX - chain->readable.len - chain->writable.len)
		return "a chain holds 4 GiB or more";

	void *host = ram_at(queue->ram, descriptor.address, descriptor.len);

	if (!host)
		return "a buffer is outside RAM";
	list->iov[list->count++] = (struct iovec){host, descriptor.len};
	list->len += descriptor.len;
	if (!writable)
		chain->writable.iov++;
	return NULL;
}

static const char *walk_chain(const struct virtq *queue, struct virtq_chain *chain)
{
	const uint8_t *table = queue->descriptors;
	uint32_t entries = queue->config.size, index = chain->head;
	bool may_redirect = queue->indirect;

	for (unsigned segments = 0; segments < VIRTQ_MAX_SEGMENTS;) {
		if (index >= entries)
			return "a descriptor index is out of range";

		struct descriptor descriptor = copy_descriptor(table, index);

		if (descriptor.flags & VRING_DESC_F_INDIRECT) {
			if (!may_redirect || descriptor.flags & VRING_DESC_F_NEXT)
				return "an indirect descriptor is not allowed here";
			table = ram_at(queue->ram, descriptor.address, descriptor.len);
			if (!table || descriptor.len % DESCRIPTOR_BYTES)
				return "an indirect table is ragged or outside RAM";
			entries = descriptor.len / DESCRIPTOR_BYTES;
			index = 0;
			may_redirect = false;
			continue;
		}

		const char *fault = add_segment(queue, chain, descriptor);

		if (fault || !(descriptor.flags & VRING_DESC_F_NEXT))
			return fault;
		index = descriptor.next;
		segments++;
	}
	return "a chain loops or is too long";
}

bool virtq_pop(struct virtq *queue, struct virtq_chain *chain,
	       struct iovec storage[VIRTQ_MAX_SEGMENTS])
{
	if (!queue->ram || queue->fault || !has_available(queue))
		return false;

	size_t slot = queue->next_available & (queue->config.size - 1);

	*chain = (struct virtq_chain){
		.head = load_word(&queue->available[RING_ENTRIES + slot]),
		.readable.iov = storage,
		.writable.iov = storage,
	};
	queue->fault = walk_chain(queue, chain);
	if (queue->fault)
		return false;
	queue->next_available++;
	return true;
}

void virtq_unpop(struct virtq *queue, unsigned count)
{
	queue->next_available -= count;
}

void virtq_push(struct virtq *queue, uint16_t head, uint32_t written)
{
	size_t slot = queue->next_used++ & (queue->config.size - 1);
	uint16_t *entry = &queue->used[RING_ENTRIES + slot * USED_ENTRY_WORDS];

	store_le32(entry, head);
	store_le32(entry + 2, written);
}

bool virtq_publish(struct virtq *queue)
{
	uint16_t before = queue->published_used;

	if (queue->next_used == before)
		return false;
	queue->published_used = queue->next_used;
	ram_mark_dirty(queue->ram, queue->used, 2 * available_event_word(queue));
	store_word(queue, RING_INDEX, queue->next_used);
	full_barrier();
	if (queue->event_index)
		return vring_need_event(load_word(&queue->available[used_event_word(queue)]),
					queue->next_used, before);
	return !(load_word(&queue->available[RING_FLAGS]) & VRING_AVAIL_F_NO_INTERRUPT);
}

bool virtq_idle(const struct virtq *queue)
{
	return !queue->ram || (load_word(&queue->available[RING_INDEX]) == queue->next_available &&
			       kick_requested(queue));
}
