/* Hardware-reduced ACPI tables. Section numbers are those of the ACPI 6.5 specification. */
#include "vmm/kvm/x86_64/layout.h"
#include "vmm/kvm/x86_64/x86.h"

#define RSDP_BYTES 36
#define TABLE_HEADER_BYTES 36
#define FADT_BYTES 276

static void emit(struct buf *out, uint64_t value, size_t bytes)
{
	uint8_t encoded[8];

	store_le64(encoded, value);
	buf_append(out, encoded, bytes);
}

#define EMIT_LITERAL(out, literal) buf_append(out, literal, sizeof(literal) - 1)

static uint8_t checksum(const uint8_t *bytes, size_t len)
{
	uint8_t sum = 0;

	while (len--)
		sum -= bytes[len];
	return sum;
}

/* Appends a table (5.2.6) to `all`, which starts at ACPI_TABLES, and returns its address. */
static uint64_t add_table(struct buf *all, const char *signature, uint8_t revision,
			  struct buf *body)
{
	emit(all, 0, round_up(all->len, 8) - all->len);

	size_t start = all->len;

	buf_append(all, signature, 4);
	emit(all, TABLE_HEADER_BYTES + body->len, 4);
	emit(all, revision, 2); /* and the checksum */
	EMIT_LITERAL(all, "VMM   MICROVM \1\0\0\0VMM \1\0\0\0");
	buf_append(all, body->data, body->len);
	all->failed |= body->failed;
	if (!all->failed)
		all->data[start + 9] = checksum(all->data + start, all->len - start);
	buf_free(body);
	return ACPI_TABLES + start;
}

/* An AML package length (20.2.4), always in its two-byte form, which holds up to 4,095. */
static size_t begin_package(struct buf *aml, const char *opcode)
{
	buf_append(aml, opcode, strlen(opcode));
	emit(aml, 0, 2);
	return aml->len - 2;
}

static void end_package(struct buf *aml, size_t start)
{
	size_t len = aml->len - start;

	if (!aml->failed)
		store_le16(aml->data + start, (uint16_t)(0x40 | (len & 0xf) | (len >> 4) << 8));
}

/* The _CRS object: resource descriptors (6.4) for the registers and an edge-triggered line. */
static void describe_resources(struct buf *aml, struct device_place place)
{
	EMIT_LITERAL(aml, "\x08_CRS");

	size_t buffer = begin_package(aml, "\x11");

	emit(aml, 0x0a | (place.is_port ? 19 : 23) << 8, 2); /* the buffer's size */
	if (place.is_port) {
		EMIT_LITERAL(aml, "\x47\x01");
		emit(aml, place.address << 16 | place.address, 4);
		emit(aml, place.size << 8 | 1, 2);
	} else {
		EMIT_LITERAL(aml, "\x86\x09\x00\x01");
		emit(aml, place.size << 32 | place.address, 8);
	}
	EMIT_LITERAL(aml, "\x89\x06\x00\x03\x01");
	emit(aml, place.irq, 4);
	EMIT_LITERAL(aml, "\x79\x00");
	end_package(aml, buffer);
}

static void describe_device(struct buf *aml, const char *prefix, unsigned number, const char *id,
			    struct device_place place)
{
	size_t device = begin_package(aml, "\x5b\x82");

	buf_printf(aml, "%s%02X", prefix, number);
	EMIT_LITERAL(aml, "\x08_HID\x0d");
	buf_append(aml, id, strlen(id) + 1);
	EMIT_LITERAL(aml, "\x08_UID\x0a");
	emit(aml, number, 1);
	describe_resources(aml, place);
	end_package(aml, device);
}

static uint64_t add_dsdt(struct buf *all, uint32_t slots)
{
	struct buf aml = {0};
	size_t package = begin_package(&aml, "\x10");

	EMIT_LITERAL(&aml, "\\_SB_");
	describe_device(&aml, "SE", 0, "PNP0501", machine_serial());
	for (unsigned slot = 0; slot < SLOT_COUNT; slot++)
		if (slots >> slot & 1)
			describe_device(&aml, "VI", slot, "LNRO0005", machine_slot(slot));
	end_package(&aml, package);

	EMIT_LITERAL(&aml, "\x08_S5_");
	package = begin_package(&aml, "\x12");
	emit(&aml, 0x0a02 | SLEEP_TYPE_OFF << 16, 4); /* two elements: the sleep type, and zero */
	end_package(&aml, package);
	return add_table(all, "DSDT", 2, &aml);
}

/* A generic address (5.2.3.2) for a byte-wide port. */
static void store_port(uint8_t *at, uint16_t port)
{
	store_le32(at, 0x01000801);
	store_le64(at + 4, port);
}

/* 5.2.9 */
static uint64_t add_fadt(struct buf *all, uint64_t dsdt)
{
	const uint16_t no_vga = 1 << 2, no_cmos_clock = 1 << 5;
	const uint32_t no_buttons = 3 << 4, has_reset = 1 << 10, hardware_reduced = 1 << 20;
	uint8_t table[FADT_BYTES] = {0};
	struct buf body = {0};

	store_le16(table + 109, no_vga | no_cmos_clock);
	store_le32(table + 112, no_buttons | has_reset | hardware_reduced);
	store_port(table + 116, PORT_RESET);
	table[128] = RESET_VALUE;
	store_le64(table + 140, dsdt);
	store_port(table + 244, PORT_SLEEP); /* control */
	store_port(table + 256, PORT_SLEEP); /* status */
	buf_append(&body, table + TABLE_HEADER_BYTES, sizeof(table) - TABLE_HEADER_BYTES);
	return add_table(all, "FACP", 6, &body);
}

/* 5.2.12 */
static uint64_t add_madt(struct buf *all, unsigned cpus)
{
	struct buf body = {0};

	emit(&body, LAPIC_BASE, 8); /* and flags that say there is no PIC */
	for (unsigned cpu = 0; cpu < cpus; cpu++) {
		EMIT_LITERAL(&body, "\x00\x08");
		emit(&body, cpu << 8 | cpu, 2);
		emit(&body, 1, 4); /* enabled */
	}
	EMIT_LITERAL(&body, "\x01\x0c\x00\x00");
	emit(&body, IOAPIC_BASE, 8); /* and its first line, 0 */
	return add_table(all, "APIC", 5, &body);
}

int acpi_write_tables(struct ram *ram, unsigned cpus, uint32_t slots)
{
	uint8_t rsdp[RSDP_BYTES] = "RSD PTR \0VMM   \2";
	SCOPED_BUF all = {0};
	struct buf xsdt = {0};

	buf_append(&all, rsdp, sizeof(rsdp));
	emit(&xsdt, add_fadt(&all, add_dsdt(&all, slots)), 8);
	emit(&xsdt, add_madt(&all, cpus), 8);
	store_le32(rsdp + 20, sizeof(rsdp));
	store_le64(rsdp + 24, add_table(&all, "XSDT", 1, &xsdt));
	rsdp[8] = checksum(rsdp, 20);
	rsdp[32] = checksum(rsdp, sizeof(rsdp));
	if (all.failed)
		return -ENOMEM;
	memcpy(all.data, rsdp, sizeof(rsdp));
	return ram_write(ram, (struct gpa){ACPI_TABLES}, all.data, all.len);
}
