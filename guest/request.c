#include "guest/request.h"

#include <signal.h>

typedef unsigned __int128 tag_set;

#define TAG_SET_BITS 128
#define BIT(tag) ((tag_set)1 << (tag))
#define SCOPE_PATHS (BIT(TAG_PROTECT) | BIT(TAG_WRITABLE))
#define STRING_TAGS                                                                                \
	(BIT(TAG_HOSTNAME) | BIT(TAG_ARG) | BIT(TAG_ENV) | BIT(TAG_CWD) | BIT(TAG_USER) |          \
	 BIT(TAG_PATH) | BIT(TAG_NEW_PATH) | BIT(TAG_NAME) | SCOPE_PATHS | BIT(TAG_CERTIFICATE) |  \
	 BIT(TAG_SHARED_ENV) | BIT(TAG_MOUNT) | BIT(TAG_COPIED) | BIT(TAG_ATTRIBUTE))
#define ASSIGNMENTS (BIT(TAG_ENV) | BIT(TAG_SHARED_ENV) | BIT(TAG_ATTRIBUTE))
#define TERMINAL_SIZE (BIT(TAG_ROWS) | BIT(TAG_COLUMNS))
#define ACTOR (BIT(TAG_USER) | BIT(TAG_PRIVILEGED) | BIT(TAG_SUDO) | BIT(TAG_FROM_HOME))
#define DESCRIBED (ACTOR | BIT(TAG_DETAILS))

static const struct shape {
	uint16_t type;
	tag_set required, optional;
} shapes[] = {
	{AGENT_WAKE, 0,
	 BIT(TAG_ENTROPY) | BIT(TAG_TIME_NS) | BIT(TAG_HOSTNAME) | BIT(TAG_GENERATION) |
		 BIT(TAG_NO_HOOKS) | BIT(TAG_READ_ONLY) | BIT(TAG_PROTECT) | BIT(TAG_PIDS_MAX) |
		 BIT(TAG_DISK_BYTES) | BIT(TAG_NETWORK) | BIT(TAG_CERTIFICATE) |
		 BIT(TAG_SHARED_ENV) | BIT(TAG_DEFAULTS) | BIT(TAG_MOUNT) | BIT(TAG_FROZEN) |
		 BIT(TAG_COPIED)},
	{AGENT_EXEC, BIT(TAG_ARG),
	 BIT(TAG_ENV) | BIT(TAG_CWD) | BIT(TAG_USER) | BIT(TAG_TIMEOUT_MS) | BIT(TAG_STDIN) |
		 BIT(TAG_PTY) | TERMINAL_SIZE | BIT(TAG_DETACH) | BIT(TAG_NO_NET) |
		 BIT(TAG_WRITABLE) | BIT(TAG_FROM_HOME) | BIT(TAG_LABEL) | BIT(TAG_SHARED)},
	{AGENT_HELLO, 0, BIT(TAG_SETTLE)},
	{AGENT_ATTACH, BIT(TAG_COMMAND), 0},
	{AGENT_INPUT, BIT(TAG_COMMAND), 0},
	{AGENT_SIGNAL, BIT(TAG_SIGNAL), BIT(TAG_COMMAND)},
	{AGENT_RESIZE, TERMINAL_SIZE, BIT(TAG_COMMAND)},
	{AGENT_COMMANDS, 0, 0},
	{AGENT_USAGE, 0, 0},
	{AGENT_QUIESCE, 0, BIT(TAG_READ_ONLY)},
	{AGENT_READ, BIT(TAG_PATH), DESCRIBED | BIT(TAG_OFFSET) | BIT(TAG_LENGTH)},
	{AGENT_WRITE, BIT(TAG_PATH),
	 DESCRIBED | BIT(TAG_ATTRIBUTE) | BIT(TAG_OFFSET) | BIT(TAG_MODE) | BIT(TAG_PARENTS)},
	{AGENT_STAT, BIT(TAG_PATH), DESCRIBED | BIT(TAG_FOLLOW)},
	{AGENT_LIST, BIT(TAG_PATH), DESCRIBED | BIT(TAG_DEPTH)},
	{AGENT_MKDIR, BIT(TAG_PATH), DESCRIBED | BIT(TAG_MODE) | BIT(TAG_PARENTS)},
	{AGENT_MOVE, BIT(TAG_PATH) | BIT(TAG_NEW_PATH), DESCRIBED | BIT(TAG_PARENTS)},
	{AGENT_REMOVE, BIT(TAG_PATH), ACTOR | BIT(TAG_RECURSIVE)},
	{AGENT_GET_TREE, BIT(TAG_PATH), ACTOR},
	{AGENT_PUT_TREE, BIT(TAG_PATH), ACTOR | BIT(TAG_NAME) | BIT(TAG_PARENTS)},
	{AGENT_WATCH, BIT(TAG_PATH), DESCRIBED | BIT(TAG_RECURSIVE)},
	{AGENT_SCAN, 0, 0},
	{AGENT_DIAL, BIT(TAG_PORT), 0},
};

static const struct shape defaults_shape = {AGENT_WAKE, 0,
					    BIT(TAG_ENV) | BIT(TAG_CWD) | BIT(TAG_USER)};

static uint64_t largest_value(uint16_t tag)
{
	switch (tag) {
	case TAG_ROWS:
	case TAG_COLUMNS:
	case TAG_PORT:
		return UINT16_MAX;
	case TAG_NETWORK:
		return NETWORK_TAP;
	case TAG_SIGNAL:
		return NSIG - 1;
	case TAG_MODE:
		return 07777;
	case TAG_OFFSET:
	case TAG_TIME_NS:
		return INT64_MAX;
	default:
		return UINT64_MAX;
	}
}

static bool value_is_valid(const struct field *field)
{
	if (field->tag == TAG_ENTROPY || field->tag == TAG_DEFAULTS)
		return true;
	if (field->tag == TAG_LABEL)
		return field->value.len <= AGENT_MAX_LABEL_BYTES;
	if (!(BIT(field->tag) & STRING_TAGS))
		return field->value.len == 8 &&
		       load_le64(field->value.data) <= largest_value(field->tag);

	const char *text = value_str(field->value);

	return text && (!(BIT(field->tag) & ASSIGNMENTS) || (text[0] != '=' && strchr(text, '=')));
}

static int check_fields(const struct shape *shape, struct slice rest, struct err *err)
{
	tag_set missing = shape->required;
	size_t paths = 0;
	struct field field;

	while (field_next(&rest, &field)) {
		if (field.tag >= TAG_SET_BITS ||
		    !(BIT(field.tag) & (shape->required | shape->optional)))
			return err_set(err, ENOTSUP,
				       "this sandbox's agent knows no field %u in request 0x%x "
				       "(start a new sandbox from an image)",
				       field.tag, shape->type);
		if (!value_is_valid(&field))
			return err_set(err, EINVAL, "field %u of request 0x%x has an invalid value",
				       field.tag, shape->type);
		if ((BIT(field.tag) & SCOPE_PATHS) && !*field.value.data)
			return err_set(err, EINVAL, "a protected or writable path cannot be empty");
		if ((BIT(field.tag) & SCOPE_PATHS) && ++paths > AGENT_MAX_SCOPE_PATHS)
			return err_set(err, EINVAL,
				       "at most %d paths can be protected, or writable",
				       AGENT_MAX_SCOPE_PATHS);
		missing &= ~BIT(field.tag);
	}
	if (rest.len)
		return err_set(err, EINVAL, "the fields of request 0x%x are malformed",
			       shape->type);
	for (int tag = 0; missing; tag++)
		if (missing & BIT(tag))
			return err_set(err, EINVAL, "request 0x%x lacks field %d", shape->type,
				       tag);
	return 0;
}

static int check_request(const struct shape *shape, struct slice payload, struct err *err)
{
	struct slice defaults;
	int rc = check_fields(shape, payload, err);

	while (!rc && shape->type == AGENT_WAKE &&
	       field_next_tagged(&payload, TAG_DEFAULTS, &defaults))
		rc = check_fields(&defaults_shape, defaults, err);
	return rc;
}

int agent_request_check(const struct frame *request, struct err *err)
{
	for (size_t i = 0; i < ARRAY_LEN(shapes); i++)
		if (shapes[i].type == request->type)
			return check_request(&shapes[i], request->payload, err);
	return err_set(
		err, ENOTSUP,
		"this sandbox's agent knows no request 0x%x (start a new sandbox from an image)",
		request->type);
}

bool agent_wake_sets_network(const struct fields *wake)
{
	return has_field(wake, TAG_ENTROPY) || has_field(wake, TAG_NETWORK);
}
