#include "tools/gateway/pins.h"

#include "vmm/net/layout.h"

static bool is_for(const struct pin *pin, const struct address *address, const char *name)
{
	return address_equal(&pin->address, address) && !strcmp(pin->name.text, name);
}

static void add_one(struct pins *pins, const struct pin *new)
{
	struct pin *oldest = pins->pin;

	for (struct pin *pin = pins->pin; pin < pins->pin + pins->count; pin++) {
		if (is_for(pin, &new->address, new->name.text)) {
			pin->until_ns = max_u64(pin->until_ns, new->until_ns);
			return;
		}
		if (pin->until_ns < oldest->until_ns)
			oldest = pin;
	}

	bool reuses = pins->count == MAX_PINS ||
		      (pins->count && oldest->until_ns < clock_ns(CLOCK_REALTIME));

	*(reuses ? oldest : &pins->pin[pins->count++]) = *new;
}

void pins_add(struct pins *pins, const struct net_event *lookup)
{
	for (size_t i = 0; i < lookup->address_count; i++)
		add_one(pins,
			&(struct pin){lookup->addresses[i], lookup->pinned_until_ns, lookup->name});
}

const struct pin *pins_next(const struct pins *pins, const struct address *address,
			    const struct pin *previous)
{
	for (const struct pin *pin = previous ? previous + 1 : pins->pin;
	     pin < pins->pin + pins->count; pin++)
		if (address_equal(&pin->address, address) &&
		    pin->until_ns > clock_ns(CLOCK_REALTIME))
			return pin;
	return NULL;
}

bool is_stand_in(const struct address *address)
{
	return address_is_v4(address) &&
	       address->bytes[ADDRESS_V4_OFFSET] == NET_STAND_IN_FIRST_OCTET;
}

struct address pins_choose_stand_in(const struct pins *pins, const char *name)
{
	uint32_t number = 0;

	/* From the name, so that an address which a guest kept too long means no other. */
	for (const char *letter = name; *letter; letter++)
		number = number * 65599 + (uint8_t)*letter;
	for (;; number++) {
		const uint8_t bytes[] = {NET_STAND_IN_FIRST_OCTET, number >> 16, number >> 8,
					 number};
		struct address address = address_of_v4(bytes);
		const struct pin *holder = pins_next(pins, &address, NULL);

		if (!holder || is_for(holder, &address, name))
			return address;
	}
}
