/* Answers that the guest may have cached, kept for the gateways of its resumes and forks. */
#include <fcntl.h>
#include <stdio.h>
#include <zlib.h>

#include "vmm/base/fd.h"
#include "vmm/keeper/state.h"

#define MAX_PINS 1024
#define PIN_MAX_BYTES (PINS_MAX_BYTES / MAX_PINS - FIELD_HEADER_BYTES)

struct pin {
	uint64_t until_ns;
	uLong answer; /* a checksum, to know it when it is given again */
	struct buf record;
};

static struct pin *list_of(const struct pins *pins, size_t *count)
{
	*count = pins->list.len / sizeof(struct pin);
	return (struct pin *)pins->list.data;
}

/* Addresses rotate in answers, so their order does not count. */
static uLong checksum(const struct net_event *event)
{
	uLong name = crc32(0, (const Bytef *)event->name.text, (uInt)strlen(event->name.text));
	uLong sum = 0;

	for (size_t i = 0; i < event->address_count; i++)
		sum += crc32(name, event->addresses[i].bytes, sizeof(struct address));
	return sum;
}

/* Drops those that have expired, the one that `answer` renews, and the oldest if there is no room.
 */
static void make_room(struct pins *pins, uLong answer, uint64_t now)
{
	size_t count, kept = 0;
	struct pin *list = list_of(pins, &count);

	for (size_t i = 0; i < count; i++) {
		if (list[i].until_ns > now && list[i].answer != answer)
			list[kept++] = list[i];
		else
			buf_free(&list[i].record);
	}
	pins->list.len = kept * sizeof(*list);
	if (kept == MAX_PINS) {
		buf_free(&list[0].record);
		buf_consume(&pins->list, sizeof(*list));
	}
}

void pins_note(struct pins *pins, const struct net_event *event, struct slice record)
{
	uint64_t now = clock_ns(CLOCK_REALTIME);

	if (event->kind != NET_LOOKUP || event->verdict != NET_ALLOWED || !event->address_count ||
	    event->pinned_until_ns <= now || record.len > PIN_MAX_BYTES)
		return;

	struct pin pin = {event->pinned_until_ns, checksum(event), {0}};

	make_room(pins, pin.answer, now);
	if (!buf_reserve(&pins->list, sizeof(pin)))
		return;
	buf_append(&pin.record, record.data, record.len);
	buf_append(&pins->list, &pin, sizeof(pin));
	pins->unsaved = true;
}

void pins_decode(struct pins *pins, struct slice fields)
{
	struct net_event event;

	for (struct slice record; field_next_tagged(&fields, GATEWAY_PIN, &record);)
		if (!net_event_decode(&event, record))
			pins_note(pins, &event, record);
}

void pins_encode(const struct pins *pins, struct buf *out)
{
	uint64_t now = clock_ns(CLOCK_REALTIME);
	size_t count;
	const struct pin *list = list_of(pins, &count);

	for (size_t i = 0; i < count; i++)
		if (list[i].until_ns > now && !list[i].record.failed)
			put_bytes(out, GATEWAY_PIN, list[i].record.data, list[i].record.len);
}

/* Without the file, the guest merely has to look its names up again. */
void pins_save(struct pins *pins, int folder)
{
	if (!pins->unsaved)
		return;

	SCOPED_FD fd =
		openat(folder, SANDBOX_PINS ".new", O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
	SCOPED_BUF fields = {0};

	pins_encode(pins, &fields);
	pins->unsaved = fd < 0 || fields.failed || fd_write_all(fd, fields.data, fields.len) ||
			renameat(folder, SANDBOX_PINS ".new", folder, SANDBOX_PINS);
}

void pins_free(struct pins *pins)
{
	make_room(pins, 0, UINT64_MAX);
	buf_free(&pins->list);
}
