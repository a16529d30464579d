/* Registers as in Intel's 82093AA data sheet; messages as in the SDM, volume 3, "MSI". */
#include "vmm/kvm/x86_64/ioapic.h"

#include "vmm/base/fields.h"
#include "vmm/kvm/arch.h"
#include "vmm/kvm/x86_64/layout.h"

#define OFFSET_SELECT 0x00
#define OFFSET_WINDOW 0x10
#define REGISTER_ID 0x00
#define REGISTER_VERSION 0x01
#define REGISTER_FIRST_ENTRY 0x10

#define ENTRY_MASKED (1ULL << 16)
#define ENTRY_WRITABLE 0xff0000000001afffULL

enum {
	IOAPIC_STATE_ID = 1,
	IOAPIC_STATE_SELECTED = 2,
	IOAPIC_STATE_ENTRIES = 3,
};

void ioapic_init(struct ioapic *ioapic, int vm_fd)
{
	*ioapic = (struct ioapic){.vm_fd = vm_fd, .lock = PTHREAD_MUTEX_INITIALIZER};
	for (size_t pin = 0; pin < IOAPIC_PINS; pin++)
		ioapic->entry[pin] = ioapic->routed[pin] = ENTRY_MASKED;
}

static struct kvm_irq_routing_msi message_for(uint64_t entry)
{
	uint32_t destination = (uint32_t)(entry >> 56);
	uint32_t logical = entry >> 11 & 1;

	return (struct kvm_irq_routing_msi){
		.address_lo = (uint32_t)LAPIC_BASE | destination << 12 | logical << 2,
		.data = entry & 0x7ff, /* the vector and the delivery mode */
	};
}

/* Setting routes is slow, so it is skipped when nothing that KVM can see has changed. */
static int update_routes(struct ioapic *ioapic, struct err *err)
{
	struct {
		struct kvm_irq_routing header;
		struct kvm_irq_routing_entry entry[IOAPIC_PINS];
	} table = {0};
	bool changed = false;

	for (uint32_t pin = 0; pin < IOAPIC_PINS; pin++) {
		uint64_t entry =
			ioapic->entry[pin] & ENTRY_MASKED ? ENTRY_MASKED : ioapic->entry[pin];

		changed |= entry != ioapic->routed[pin];
		ioapic->routed[pin] = entry;
		if (entry != ENTRY_MASKED)
			table.entry[table.header.nr++] =
				(struct kvm_irq_routing_entry){.gsi = pin,
							       .type = KVM_IRQ_ROUTING_MSI,
							       .u.msi = message_for(entry)};
	}
	return changed ? KVM_CALL(ioapic->vm_fd, KVM_SET_GSI_ROUTING, &table, err) : 0;
}

static void write_entry(struct ioapic *ioapic, unsigned pin, unsigned shift, uint32_t value)
{
	uint64_t before = ioapic->entry[pin];
	uint64_t half = 0xffffffffULL << shift;
	struct err ignored; /* a guest that asks for a route that KVM refuses gets no interrupts */

	ioapic->entry[pin] = ((before & ~half) | (uint64_t)value << shift) & ENTRY_WRITABLE;
	if (update_routes(ioapic, &ignored) || !(before & ~ioapic->entry[pin] & ENTRY_MASKED))
		return;

	/* An edge may have come while the pin had no route. A spare one does no harm. */
	struct kvm_irq_level edge = {.irq = pin, .level = 1};

	ignore_failure(KVM_CALL(ioapic->vm_fd, KVM_IRQ_LINE, &edge, &ignored));
}

static void access_window(struct ioapic *ioapic, struct bus_access *access)
{
	unsigned pin = (unsigned)(ioapic->selected - REGISTER_FIRST_ENTRY) / 2;
	unsigned shift = ioapic->selected % 2 * 32U;

	if (pin < IOAPIC_PINS && access->write)
		write_entry(ioapic, pin, shift, (uint32_t)access->value);
	else if (pin < IOAPIC_PINS)
		access->value = (uint32_t)(ioapic->entry[pin] >> shift);
	else if (ioapic->selected == REGISTER_ID && access->write)
		ioapic->id = (uint8_t)(access->value >> 24);
	else if (ioapic->selected == REGISTER_ID)
		access->value = (uint32_t)ioapic->id << 24;
	else if (ioapic->selected == REGISTER_VERSION && !access->write)
		access->value = (IOAPIC_PINS - 1) << 16 | 0x11;
}

void ioapic_handle(void *device, struct bus_access *access)
{
	struct ioapic *ioapic = device;

	pthread_mutex_lock(&ioapic->lock);
	if (access->offset == OFFSET_SELECT && access->write)
		ioapic->selected = (uint8_t)access->value;
	else if (access->offset == OFFSET_SELECT)
		access->value = ioapic->selected;
	else if (access->offset == OFFSET_WINDOW && access->width == 4)
		access_window(ioapic, access);
	pthread_mutex_unlock(&ioapic->lock);
}

void ioapic_save(const struct ioapic *ioapic, struct buf *out)
{
	put_u64(out, IOAPIC_STATE_ID, ioapic->id);
	put_u64(out, IOAPIC_STATE_SELECTED, ioapic->selected);
	put_bytes(out, IOAPIC_STATE_ENTRIES, ioapic->entry, sizeof(ioapic->entry));
}

int ioapic_load(struct ioapic *ioapic, struct slice saved, struct err *err)
{
	struct fields in = fields_of(saved);

	ioapic->id = (uint8_t)get_u64_max(&in, IOAPIC_STATE_ID, UINT8_MAX);
	ioapic->selected = (uint8_t)get_u64_max(&in, IOAPIC_STATE_SELECTED, UINT8_MAX);
	get_exact(&in, IOAPIC_STATE_ENTRIES, ioapic->entry, sizeof(ioapic->entry));
	return in.bad ? err_set(err, EBADMSG, "its IOAPIC state is damaged")
		      : update_routes(ioapic, err);
}
