#include "vmm/protocol/network.h"

#include <stdlib.h>
#include <unistd.h>

#include "vmm/base/fd.h"
#include "vmm/net/rules.h"

bool settings_have(struct slice settings, uint16_t tag)
{
	struct slice value;

	return field_next_tagged(&settings, tag, &value);
}

const char *settings_text(struct slice settings, uint16_t tag)
{
	struct slice value;

	return field_next_tagged(&settings, tag, &value) ? value_str(value) : NULL;
}

const char *secret_label(struct slice secret)
{
	return settings_text(secret, secret_is_header(secret) ? SECRET_HEADER : SECRET_NAME);
}

bool settings_find_secret(struct slice fields, uint16_t tag, const char *name, struct slice *found)
{
	while (name && field_next_tagged(&fields, tag, found)) {
		const char *other = settings_text(*found, SECRET_NAME);

		if (other && !strcmp(other, name))
			return true;
	}
	return false;
}

static bool has_same(struct slice settings, const struct field *field)
{
	for (struct slice value; field_next_tagged(&settings, field->tag, &value);)
		if (value.len == field->value.len &&
		    !memcmp(value.data, field->value.data, value.len))
			return true;
	return false;
}

static bool is_replaced(const struct field *old, const struct net_change *change)
{
	struct slice ignored;

	if (old->tag >= 64 || change->dropped & SETTING_BIT(old->tag))
		return true;
	if (old->tag == SETTING_ALLOW || old->tag == SETTING_DENY)
		return has_same(change->added, old);
	if (old->tag == SETTING_SECRET)
		return settings_find_secret(change->added, SETTING_SECRET,
					    settings_text(old->value, SECRET_NAME), &ignored);
	return settings_have(change->added, old->tag);
}

int settings_apply(struct slice settings, const struct net_change *change, struct buf *out,
		   struct err *err)
{
	uint64_t touched = change->dropped;
	struct slice rest = change->added;
	struct field field;
	/* First, since it bounds the lists that are compared below. */
	int rc = net_settings_check(change->added, err);

	if (rc)
		return rc;
	while (field_next(&rest, &field))
		touched |= SETTING_BIT(field.tag % 64);
	if (touched & SETTING_BIT(SETTING_TAP) || settings_have(settings, SETTING_TAP))
		return err_set(err, ENOTSUP,
			       "--tap is chosen when a sandbox starts, and its network cannot be "
			       "changed afterwards (create another sandbox)");
	if (touched & ~SETTINGS_OF_GATEWAY)
		return err_set(err, EINVAL, "that setting cannot be changed in this way");
	while (field_next(&settings, &field))
		if (!is_replaced(&field, change))
			put_bytes(out, field.tag, field.value.data, field.value.len);
	buf_append(out, change->added.data, change->added.len);
	return out->failed ? err_sys(err, ENOMEM, "cannot change the network's settings")
			   : net_settings_check(buf_slice(out), err);
}

int settings_read(const struct store *store, const struct sandbox_record *record,
		  struct buf *settings, struct err *err)
{
	if (!record->policy.networked)
		return 0;

	int rc = file_read(store->dir, sandbox_file(record->id, SANDBOX_NETWORK).text, settings,
			   NET_SETTINGS_MAX_BYTES);

	if (rc)
		return err_sys(err, rc, "cannot read the network settings of sandbox %s",
			       record->id);
	rc = net_settings_check(buf_slice(settings), err);
	return rc ? err_wrap(err, rc, "cannot use the network settings of sandbox %s", record->id)
		  : 0;
}

static struct port_pair read_port(struct slice record)
{
	struct fields in = fields_of(record);

	return (struct port_pair){(uint16_t)get_u64_max(&in, PORT_ON_HOST, UINT16_MAX),
				  (uint16_t)get_u64_max(&in, PORT_IN_GUEST, UINT16_MAX)};
}

bool settings_next_port(struct slice *rest, struct port_pair *pair)
{
	struct slice record;

	if (!field_next_tagged(rest, SETTING_PORT, &record))
		return false;
	*pair = read_port(record);
	return true;
}

void settings_put_port(struct buf *settings, struct port_pair pair)
{
	size_t begun = put_begin(settings, SETTING_PORT);

	put_u64(settings, PORT_ON_HOST, pair.host);
	put_u64(settings, PORT_IN_GUEST, pair.guest);
	put_end(settings, begun);
}

void settings_drop_ports(struct slice settings, uint16_t host, struct buf *out)
{
	for (struct field field; field_next(&settings, &field);)
		if (field.tag != SETTING_PORT || (host && read_port(field.value).host != host))
			put_bytes(out, field.tag, field.value.data, field.value.len);
}

static void erase_variable(const char *name)
{
	size_t len = strlen(name);

	for (char **entry = environ; entry && *entry; entry++)
		if (!strncmp(*entry, name, len) && (*entry)[len] == '=')
			explicit_bzero(*entry + len + 1, strlen(*entry + len + 1));
	unsetenv(name);
}

void secrets_erase_variables(struct slice settings)
{
	for (struct slice secret; field_next_tagged(&settings, SETTING_SECRET, &secret);) {
		const char *variable = settings_text(secret, SECRET_VARIABLE);

		if (variable)
			erase_variable(variable);
	}
}

void secrets_erase(struct buf *buf)
{
	if (buf->data)
		explicit_bzero(buf->data, buf->capacity);
	buf_free(buf);
}
