#include "vmm/kvm/x86_64/msr.h"

#include "vmm/kvm/x86_64/x86.h"

#define ENCODED_BYTES 12
#define KVM_MAX_LISTED 1024

struct msr_table {
	struct kvm_msrs header;
	struct kvm_msr_entry entry[MAX_MSRS];
};

/* State that KVM keeps but leaves out of its list. */
static const struct msr_range unlisted[] = {
	{0x200, 0x20f},
	{0x250, 0x250},
	{0x258, 0x259},
	{0x268, 0x26f}, /* MTRRs */
	{MSR_MTRR_DEFAULT_TYPE, MSR_MTRR_DEFAULT_TYPE},
	{0xda0, 0xda0}, /* IA32_XSS */
};

static const struct msr_range left_out[] = {
	{MSR_TSC, MSR_TSC},                   /* set through its offset */
	{MSR_TSC_DEADLINE, MSR_TSC_DEADLINE}, /* added last, because it depends on the rest */
	{0x11, 0x12},             /* the old kvmclock, which shares state with the new */
	{0x4b564d00, 0x4b564d00}, /* the wall clock: a command, not state */
	{0x40000000, 0x400001ff}, /* Hyper-V */
	{0x480, 0x4a0},           /* nested VMX */
	{0x1d9, 0x1de}, /* branch records: on some hosts each write is logged as unhandled */
			/* Performance counters. */
	{0xc1, 0xd2},
	{0x186, 0x197},
	{0x309, 0x30c},
	{0x38d, 0x390},
	{0x3f1, 0x3f2},
	{0x600, 0x600},
	{0xc0000300, 0xc0000303},
	{0xc0010000, 0xc0010007},
	{0xc0010200, 0xc001020b},
};

/* Returns 0 only if KVM took every entry. */
static int transfer(struct vcpu *vcpu, struct msr_table *table, bool write, struct err *err)
{
	int done = write ? KVM_CALL(vcpu->fd, KVM_SET_MSRS, table, err)
			 : KVM_CALL(vcpu->fd, KVM_GET_MSRS, table, err);

	if (done < 0 || (uint32_t)done == table->header.nmsrs)
		return done < 0 ? done : 0;
	if (!write)
		return err_set(err, EINVAL, "KVM refused to read MSR %#x",
			       table->entry[done].index);
	return err_set(err, ENOEXEC, "this host's KVM refused the value %#llx for MSR %#x",
		       table->entry[done].data, table->entry[done].index);
}

static int transfer_one(struct vcpu *vcpu, uint32_t index, uint64_t *value, bool write,
			struct err *err)
{
	struct msr_table table;

	table.header = (struct kvm_msrs){.nmsrs = 1};
	table.entry[0] = (struct kvm_msr_entry){.index = index, .data = *value};

	int rc = transfer(vcpu, &table, write, err);

	*value = table.entry[0].data;
	return rc;
}

int msr_read(struct vcpu *vcpu, uint32_t index, uint64_t *value, struct err *err)
{
	*value = 0;
	return transfer_one(vcpu, index, value, false, err);
}

int msr_write(struct vcpu *vcpu, uint32_t index, uint64_t value, struct err *err)
{
	return transfer_one(vcpu, index, &value, true, err);
}

bool msr_is_in(uint32_t index, const struct msr_range *ranges, size_t count)
{
	for (size_t i = 0; i < count; i++)
		if (index >= ranges[i].first && index <= ranges[i].last)
			return true;
	return false;
}

static int consider(struct msr_list *list, struct vcpu *vcpu, uint32_t index, struct err *err)
{
	struct err refusal;
	uint64_t value;

	if (msr_is_in(index, left_out, ARRAY_LEN(left_out)) ||
	    (vcpu->vm->arch->baseline && !baseline_has_msr(index)))
		return 0;
	for (uint32_t i = 0; i < list->count; i++)
		if (list->index[i] == index)
			return 0;
	/* One that is refused belongs to a feature that this machine does not have. */
	if (msr_read(vcpu, index, &value, &refusal) || msr_write(vcpu, index, value, &refusal))
		return 0;
	if (list->count == MAX_MSRS - 1)
		return err_set(err, E2BIG, "this host's KVM has more than %d MSRs to save",
			       MAX_MSRS);
	list->index[list->count++] = index;
	return 0;
}

int msr_list_probe(struct msr_list *list, struct vcpu *vcpu, struct err *err)
{
	struct {
		struct kvm_msr_list header;
		uint32_t index[KVM_MAX_LISTED];
	} listed = {.header.nmsrs = KVM_MAX_LISTED};
	int rc = KVM_CALL(vcpu->vm->kvm_fd, KVM_GET_MSR_INDEX_LIST, &listed, err);

	list->count = 0;
	for (uint32_t i = 0; !rc && i < listed.header.nmsrs; i++)
		rc = consider(list, vcpu, listed.index[i], err);
	for (size_t i = 0; i < ARRAY_LEN(unlisted); i++)
		for (uint32_t index = unlisted[i].first; !rc && index <= unlisted[i].last; index++)
			rc = consider(list, vcpu, index, err);
	list->index[list->count++] = MSR_TSC_DEADLINE;
	return rc;
}

int msrs_save(const struct msr_list *list, struct vcpu *vcpu, struct buf *out, struct err *err)
{
	struct msr_table table;

	table.header = (struct kvm_msrs){.nmsrs = list->count};
	for (uint32_t i = 0; i < list->count; i++)
		table.entry[i] = (struct kvm_msr_entry){.index = list->index[i]};

	int rc = transfer(vcpu, &table, false, err);

	for (uint32_t i = 0; !rc && i < list->count; i++) {
		uint8_t bytes[ENCODED_BYTES];

		store_le32(bytes, table.entry[i].index);
		store_le64(bytes + 4, table.entry[i].data);
		buf_append(out, bytes, sizeof(bytes));
	}
	return rc;
}

int msrs_load(struct msr_list *list, struct vcpu *vcpu, struct slice saved, uint64_t tsc,
	      struct err *err)
{
	struct msr_table table;

	if (saved.len % ENCODED_BYTES || saved.len / ENCODED_BYTES > MAX_MSRS)
		return err_set(err, EBADMSG, "its list of MSRs is damaged");
	list->count = (uint32_t)(saved.len / ENCODED_BYTES);
	table.header = (struct kvm_msrs){.nmsrs = list->count};
	for (size_t i = 0; i < list->count; i++) {
		const uint8_t *bytes = saved.data + i * ENCODED_BYTES;
		struct kvm_msr_entry entry = {.index = load_le32(bytes),
					      .data = load_le64(bytes + 4)};

		/* The timer may have fired between saving the LAPIC and this. Fire it again. */
		if (entry.index == MSR_TSC_DEADLINE && !entry.data)
			entry.data = tsc;
		list->index[i] = entry.index;
		table.entry[i] = entry;
	}
	return transfer(vcpu, &table, true, err);
}
